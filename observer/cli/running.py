"""`observer run`."""

import os
import sys
from argparse import Namespace

from broker.protocol.replies import Row, Summary
from broker.protocol.requests import Open
from journal.authority import Authority, Launch, digests_of
from journal.errors import WrongCall
from observer.admission.constraints import Constraints, violations
from observer.cli import launching, options, output
from observer.cli.exits import RUN_FAILED
from observer.cli.summaries import SHORT_ID, gap_lines, headline
from observer.client import calls
from observer.client.blocking import Client
from observer.client.places import absolute, spelled
from observer.launch import Run, launch, with_protection

_DENIALS_SHOWN = 5


def run(arguments: Namespace) -> int:
    command = launching.command_of(arguments)
    if not command:
        raise WrongCall("name the agent: observer run --read-only -- CMD...")
    if not arguments.read_only:
        raise WrongCall("give --read-only: the agent sees the workspace read-only, and writes with `observer write`")
    for path in arguments.read or ():
        if not os.path.exists(path):
            raise WrongCall(f"--read {path}: no such file or folder")
    folder, workspace = options.require_folder(arguments), options.workspace_of(arguments)
    executable, digest = launching.find_executable(command[0], folder)
    declaration = launching.declaration_of(arguments)
    request = Open(
        absolute(workspace),
        spelled(arguments.name or os.path.basename(command[0])),
        with_protection(calls.policy_of(absolute(workspace), options.limits_of(arguments, workspace))),
        declaration.reference if declaration else None,
        Launch("read-only", "none", digest, launching.read_paths_of(arguments), launching.variable_names_of(arguments)),
    )
    if declaration:
        _warn_of_violations(declaration.constraints, request)
    bundle = output.OutputFile(arguments.bundle) if arguments.bundle else None
    readable = [executable, *(arguments.read or ())]
    planned = Run(request, [executable, *command[1:]], folder, readable, launching.variables_of(arguments))

    with Client() as client:
        status, summary = launch(client, planned)
        if arguments.json:
            output.print_json(summary, sys.stderr)
        else:
            _print_summary(client, workspace, summary)
        if bundle:
            with bundle.writing() as file:
                client.export(file.write, workspace, summary.id)
    return status if summary.status == "complete" else RUN_FAILED


def _warn_of_violations(constraints: Constraints, request: Open) -> None:
    digests = digests_of(request.policy, request.launch, constraints.broker or "")
    authority = Authority(request.workspace, request.name, os.geteuid(), request.policy, digests, launch=request.launch)
    for violation in violations(constraints, authority):
        output.say(f"observer: the consumer will refuse this run: {violation}", sys.stderr)


def _print_summary(client: Client, workspace: str, summary: Summary) -> None:
    lines = [f"observer: sealed {headline(summary)}"]
    denials: dict[str, None] = {}

    def note(row: Row) -> None:
        if row.outcome == "denied" and row.interval == summary.id and len(denials) < _DENIALS_SHOWN:
            denials[f"  denied: {row.detail}"] = None

    if summary.counts.denied:
        client.perform(calls.showing(workspace, summary.id, calls.lines_of(Row, note)))
    lines += [*denials, *(f"  gap {line}" for line in gap_lines(summary.gaps))]
    if summary.counts.attempted or summary.gaps:
        lines.append(f"  see: observer show {summary.id[:SHORT_ID]}")
    for line in lines:
        output.say(line, sys.stderr)
