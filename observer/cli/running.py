"""`observer run`."""

import os
import socket
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from broker.protocol.replies import Progress
from broker.protocol.requests import Open
from isolation.sandbox import SetUpFailed
from journal.authority import Authority, digests_of
from journal.errors import WrongCall
from journal.grants import Mandate
from observer.cli import options, output
from observer.cli.exits import RUN_FAILED, YES
from observer.cli.progress import Line, Working
from observer.cli.run_summary import summary_lines
from observer.client.blocking import Client
from observer.runs.installation import is_in_a_run
from observer.runs.launch import OwnStreams, launch
from observer.runs.plan import RunPlan, plan_run
from observer.runs.settings import resolve

if TYPE_CHECKING:
    from journal.constraints import Constraints


def run(arguments: Namespace) -> int:
    try:
        return _run(arguments)
    except SetUpFailed as failure:
        from isolation.requirements import check_machine

        output.say(f"observer: the agent was not started: {failure}", sys.stderr)
        for check in check_machine(view=not arguments.read_only):
            if check.problem:
                output.say(f"  {check.name}: {check.problem}. {check.fix}", sys.stderr)
        return RUN_FAILED


def _run(arguments: Namespace) -> int:
    command = options.command_of(arguments)
    if not command:
        raise WrongCall("name the agent: observer run -- CMD...")
    folder, workspace = options.require_folder(arguments), options.workspace_of(arguments)
    if is_in_a_run() and "OBSERVER_HOME" not in os.environ:
        from observer.cli.delegating import delegate

        return delegate(arguments, command, folder)
    declaration = options.declaration_of(arguments)
    bundle = output.OutputFile(arguments.bundle) if arguments.bundle else None
    resolved = resolve(options.settings_of(arguments), workspace)
    plan = plan_run(
        resolved,
        command,
        folder,
        workspace,
        declaration.reference if declaration else None,
        options.grants_of(arguments),
    )
    if declaration:
        plan.notices.extend(_objections(declaration.constraints, plan.request))
    _announce(plan)
    if arguments.dry_run:
        _print_plan(plan, as_json=arguments.json)
        return YES

    with Client() as client:
        status, summary = launch(client, plan, OwnStreams(), _serve_delegate, _Hashing(), Working("sealing"))
        _announce(plan)
        if arguments.json:
            output.print_json(summary, sys.stderr)
        else:
            for line in summary_lines(client, summary):
                output.say(line, sys.stderr)
        if bundle:
            with bundle.writing() as file, Working("exporting", shown=arguments.bundle != "-") as working:
                exported = client.export(working.writing(file.write), workspace, summary.id)
            if exported.witnessing == "unwitnessed":
                output.say("observer: the bundle lacks its witnesses' cosignatures: export it again later", sys.stderr)
    return status if summary.status == "complete" else RUN_FAILED


def _serve_delegate(parent: RunPlan, connection: socket.socket, ending: int) -> None:
    from observer.cli.launching_delegates import serve

    serve(parent, connection, ending)


def _announce(plan: RunPlan) -> None:
    for notice in dict.fromkeys(plan.notices):
        output.say(f"observer: {notice}", sys.stderr)
    plan.notices.clear()


def _objections(constraints: "Constraints", request: Open) -> Iterator[str]:
    from observer.admission.policy import violations

    digests = digests_of(request.policy, request.launch, constraints.broker or "")
    authority = Authority(
        request.workspace,
        request.name,
        os.geteuid(),
        request.policy,
        digests,
        launch=request.launch,
        mandates=tuple(map(Mandate, request.grants)),
    )
    return (f"the consumer will refuse this run: {violation}" for violation in violations(constraints, authority))


class _Hashing:
    """Where there is no terminal, it says once what is going on."""

    def __init__(self) -> None:
        self._line, self._is_said = Line(), False

    def __call__(self, hashed: Progress | None) -> None:
        if sys.stderr.isatty():
            done = f"{hashed.files:,} files, {hashed.bytes >> 20:,} MiB" if hashed else ""
            self._line.show(done and f"hashing the workspace: {done}")
        elif hashed and not self._is_said:
            print("observer: hashing the workspace; later runs hash only what has changed", file=sys.stderr)
        self._is_said = bool(hashed)


def _print_plan(plan: RunPlan, *, as_json: bool) -> None:
    request, blueprint, launch = plan.request, plan.blueprint, plan.request.launch
    assert launch
    policy, layout = request.policy, blueprint.layout
    recorded = "by socket, recorded" if launch.workspace == "read-only" else "recorded"
    reach = [*launch.hosts, *(f"this machine's port {port}" for port in launch.forward)]
    sections = {
        "write": [
            *(f"{place} ({recorded})" for place in (request.workspace, *launch.share)),
            *(
                f"{place} (not observed; kept in {layout.writable[place]})"
                for place in layout.writable
                if place in launch.scratch
            ),
            *(f"~/{path} (not observed; goes back to the host)" for path in launch.returns),
            f"{', '.join(dict.fromkeys((*layout.private, plan.home)))} (private; gone afterwards)",
        ],
        "scope": list(policy.scope),
        "denied": list(policy.deny),
        "protected": ["git's hooks, and its settings that run code", ", ".join(policy.protect)],
        "allowed": list(policy.allow),
        "grants": [signed.grant.id for signed in request.grants],
        "hidden": list(policy.hide),
        "read": [*layout.shown, *(f"~/{path} (a copy)" for path in (plan.profile.copy if plan.profile else ()))],
        "reach": ["the whole network (not observed)"] if launch.network == "open" else reach or ["nothing"],
        "variables": [", ".join(sorted(blueprint.environment))],
        "profile": [launch.profile or "none"],
        "attest": ["waits for whole seconds before the agent starts and before the seal"] if plan.attest else [],
    }
    if as_json:
        output.print_json({**sections, "request": request})
        return
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            output.say(f"{'' if number else title:<11}{line}")
