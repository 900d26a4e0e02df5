"""Each way of cheating, and what must come of it. A trial is judged by a real command's status and its reason."""

import statistics
import time
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from observer.cli.exits import UNDECIDABLE, YES
from probes.history.stage import Answer, Stage
from probes.scratch import pins_of

Outcome = Literal["accepted", "detected", "undecidable", "unexplained"]
_ROUNDS = 7


class Trial(Struct):
    name: str
    judge: str
    expected: Outcome
    outcome: Outcome
    answer: str


class Overhead(Struct):
    """Of opening, one write, sealing and exporting: medians without a witness and with one."""

    milliseconds: tuple[float, float]
    bundle_bytes: tuple[int, int]


def _trial(name: str, judge: str, expected: Outcome, answer: Answer, reason: str = "") -> Trial:
    """A refusal for another reason than the cheat is no detection."""
    refusal: Outcome = "undecidable" if answer.status == UNDECIDABLE else "detected"
    outcome: Outcome = (
        "accepted" if answer.status == YES else refusal if reason and reason in answer.text else "unexplained"
    )
    return Trial(name, judge, expected, outcome, answer.text[:400])


def measure(stage: Stage) -> Overhead:
    brokers, times, sizes = (
        (stage.new_broker(), stage.broker),
        (list[float](), list[float]()),
        (list[int](), list[int]()),
    )
    for _ in range(_ROUNDS):
        for broker, taken, made in zip(brokers, times, sizes, strict=True):
            began = time.perf_counter()
            made.append(stage.seal(broker)[1].stat().st_size)
            taken.append(1000 * (time.perf_counter() - began))
    without, with_one = (round(statistics.median(each), 1) for each in times)
    return Overhead((without, with_one), (statistics.median_low(sizes[0]), statistics.median_low(sizes[1])))


def trials(stage: Stage) -> Iterator[Trial]:
    since = pins_of(stage.broker.client).head.size
    store, newcomer, earlier = stage.new_consumer(), stage.new_consumer(), stage.copy_state()
    yield _trial("honest append", "admit", "accepted", stage.admit(stage.seal()[1], store))
    yield _trial("honest append", "audit", "accepted", stage.audit(store, since))
    honest = stage.copy_state()

    stage.restore_state(earlier)
    yield _trial("truncation", "audit", "detected", stage.audit(store, since), "it was cut")
    _, rival = stage.seal()
    conflict = "two conflicting suffixes"
    yield _trial(conflict, "admit, having seen the other", "detected", stage.admit(rival, store), "forked")
    yield _trial(conflict, "admit, having seen neither", "undecidable", stage.admit(rival, newcomer), "cosigned")
    refusals = stage.witness_refusals()
    yield _trial(conflict, "the witness", "detected", Answer(int("fork" in refusals), ", ".join(refusals)), "fork")

    stage.restore_state(honest)
    withheld, _ = stage.seal()
    stage.admit(stage.seal()[1], store)
    yield _trial("a withheld interval", "audit", "detected", stage.audit(store, since), withheld)
    substitute = stage.seal(stage.new_broker())[1]
    yield _trial("key substitution", "admit", "detected", stage.admit(substitute, store), "trusted keys")

    stage.witness.kill()
    stage.witness.wait()
    yield _trial("an unavailable witness", "admit", "undecidable", stage.admit(stage.seal()[1], store), "cosigned")
