"""`observer fsck`."""

from argparse import Namespace

from broker.protocol.replies import Checked, Done
from broker.protocol.requests import Check
from observer.cli import options, output
from observer.cli.exits import REFUSED, UNDECIDABLE, YES
from observer.cli.output import plural
from observer.cli.progress import Working
from observer.client import calls
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute


def fsck(arguments: Namespace) -> int:
    results: list[Checked] = []
    request = Check(None if arguments.all else absolute(options.workspace_of(arguments)))
    with Client() as client, Working("checking the history"):
        client.perform(Call(request, Done, sink=calls.lines_of(Checked, results.append)))
    log, *workspaces = results
    status = REFUSED if any(r.problems for r in results) else UNDECIDABLE if any(r.unchecked for r in results) else YES
    if arguments.json:
        output.print_json({"clean": status == YES, "log": log.problems, "workspaces": workspaces})
    for result in () if arguments.json else results:
        output.say(
            f"{'DAMAGED' if result.problems else 'unsure' if result.unchecked else 'clean':<9}{_subject(result)}"
        )
        for problem in (*result.problems, *(f"not checked: {part}" for part in result.unchecked)):
            output.say(f"         {problem}")
        if result.differences == ["."] and not result.problems:
            output.say("         its folder is gone, or cannot be opened")
        elif result.differences and not result.problems:
            output.say(f"         changed since its last interval: {output.listed(result.differences)}")
    return status


def _subject(result: Checked) -> str:
    if not result.workspace:
        return "the log"
    counts = ((result.intervals, "interval"), (result.records, "record"), (result.contents, "content"))
    owner = "" if result.owner is None else f" (uid {result.owner})"
    gone = f", and {result.gone:,} dropped" if result.gone else ""
    return f"{result.workspace}{owner}: {', '.join(plural(*count) for count in counts)}{gone}"
