"""`observer coverage`."""

from argparse import Namespace

from journal.files import read_with
from observer.cli import output
from observer.cli.exits import REFUSED, YES
from observer.formats.monitor_coverage import SUPPORTED, judge_text


def coverage(arguments: Namespace) -> int:
    reason = read_with(arguments.record, "monitor-coverage record", judge_text)
    decision = "allow" if reason == SUPPORTED else "deny"
    if arguments.json:
        output.print_json({"decision": decision, "reason": reason})
    else:
        output.say(f"{decision}: {reason}")
    return YES if reason == SUPPORTED else REFUSED
