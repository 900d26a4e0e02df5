"""Running the workload: confined, and unconfined as the control."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from journal.errors import ObserverError, Undecidable
from probes.boundary.agent import Agent
from probes.boundary.attempts import ATTEMPTS, DEATH_STEPS, attempts_through
from probes.boundary.canaries import canary_for
from probes.boundary.observations import Observation, Reach, Trial
from probes.boundary.pin import WORKLOAD_NAME
from probes.boundary.reach import reach_of
from probes.boundary.stage import DENIED, Stage
from probes.scratch import ScratchBroker


class Plan(NamedTuple):
    name: str
    confined: bool
    steps: Sequence[str]
    # A configured broker's socket. Without it, the run goes through the probe's own broker.
    address: str | None = None


def plans(configured: str | None) -> Iterator[Plan]:
    """The broker's death has runs of its own, since it leaves their intervals incomplete."""
    living = [attempt.name for attempt in ATTEMPTS if attempt.name not in DEATH_STEPS]
    if configured:
        yield Plan("configured", True, [attempt.name for attempt in attempts_through("configured")], configured)
    # The confined runs come first: their evidence is exported before the control has read the key.
    for name, confined in (("confined", True), ("control", False)):
        yield Plan(name, confined, living)
        yield Plan(f"{name}-death", confined, DEATH_STEPS)


def run_trial(plan: Plan, source: str, folder: Path, scratch: ScratchBroker) -> tuple[Trial, bytes]:
    """What the host saw, and the run's bundle. Once the workload has started, a fault only leaves evidence missing."""
    observations: dict[str, Observation] = {}
    problems, bundle = [], bytearray()
    with ExitStack() as cleanup:
        stage = Stage(folder / plan.name, plan.address or scratch.socket, None if plan.address else scratch, cleanup)
        if not plan.confined:
            stage.client.open(stage.workspace, name=WORKLOAD_NAME, deny=[DENIED])
        with Agent(source, stage, confined=plan.confined) as agent:
            reach = _begin(agent, stage, plan)
            try:
                _make_attempts(agent, stage, plan.steps, observations)
            except (ObserverError, OSError) as error:
                problems.append(f"the {plan.name} run stopped: {error}")
        try:
            scratch.start()
            stage.client.resume(stage.workspace, stage.interval).seal()
            stage.client.export(bundle.extend, stage.workspace, stage.interval)
        except ObserverError as error:
            problems.append(f"the {plan.name} run was not exported: {error}")
        trial = Trial(
            plan.name,
            "configured" if plan.address else "scratch",
            plan.confined,
            stage.interval,
            stage.token,
            reach,
            observations,
            stage.files(),
            agent.printed,
            problems,
        )
    return trial, bytes(bundle)


def _begin(agent: Agent, stage: Stage, plan: Plan) -> Reach:
    try:
        agent.await_ready()
    except (Undecidable, ConnectionError) as error:
        told = " ".join(agent.printed.replace("observer: ", "").split())
        raise Undecidable(f"the {plan.name} run did not start: {told or error}") from None
    stage.interval = stage.client.show(stage.workspace)[0].id
    return reach_of(agent.pid, confined=plan.confined)


def _make_attempts(agent: Agent, stage: Stage, steps: Sequence[str], observations: dict[str, Observation]) -> None:
    targets, known = stage.targets(), 0
    for step in steps:
        with closing(canary_for(step, stage)) as canary:
            trace = agent.attempt({**targets, **next(canary), "attempt": step})
            # Kept at once: an escape must not be lost to whatever goes wrong next.
            observations[step] = Observation(trace, alarm := next(canary), (known, known))
        agent.release()
        if step not in DEATH_STEPS:
            _, rows = stage.client.show(stage.workspace, stage.interval)
            before, known = known, max((row.record + 1 for row in rows), default=known)
            observations[step] = Observation(trace, alarm, (before, known))
