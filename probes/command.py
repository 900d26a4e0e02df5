"""`observer probe`, and what `observer verify` does with its bundle."""

import os
import shutil
import signal
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from journal.errors import ObserverError, WrongCall
from journal.log.heads import Trust
from journal.verify import Verified
from observer.cli import output
from observer.cli.exits import REFUSED, UNDECIDABLE, YES
from observer.cli.plugins import PROBE_INTERVAL, Appraisal
from observer.client.blocking import Client
from observer.client.dialing import configured_socket
from observer.client.places import spelled
from observer.runs.workspaces import cache_folder
from probes.boundary import table
from probes.boundary.report import Report, check_report, make_report
from probes.bundles import Opened
from probes.history import command as history

_STATUS = {"passed": YES, "failed": REFUSED, "undecidable": UNDECIDABLE}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=["boundary", "history"], default="boundary", help="what to probe")
    parser.add_argument("-o", "--output", metavar="FILE", help="the signed bundle (default: a new file in the cache)")


def run(arguments: Namespace) -> int:
    if arguments.output == "-":
        raise WrongCall("the table takes standard output, so give --output a file")
    chosen = output.OutputFile(arguments.output) if arguments.output else None
    # The probe stops and kills processes of its own, so it must get to clean up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if arguments.kind == "history":
        if arguments.output:
            raise WrongCall("--output goes with the boundary probe. For the history probe's report, use --json")
        return history.run(_new_folder(), as_json=arguments.json)
    with Client() as client:
        if client.connect().interval:
            raise WrongCall("the probe starts runs of its own, so it cannot work inside one")
        folder = _new_folder()
        bundle: str | None = os.path.abspath(arguments.output or f"{folder}.bundle")
        try:
            configured = configured_socket(None)
            report, files = make_report(folder, client, configured and os.path.abspath(configured))
        except BaseException:
            output.say(f"observer: the unfinished probe is kept in {folder}", sys.stderr)
            raise
        appraisal = _appraisal(report)
        status = appraisal.status
        try:
            _sign(client, folder / "evidence", files, chosen or output.OutputFile(f"{folder}.bundle"))
        except (ObserverError, OSError) as error:
            output.say(f"observer: no signed bundle was written: {error}", sys.stderr)
            _write_unsigned(folder / "unsigned", files)
            bundle, status = None, status or UNDECIDABLE
    if status == YES:
        shutil.rmtree(folder)
    _print(appraisal, bundle, None if status == YES else str(folder), as_json=arguments.json)
    return status


def _new_folder() -> Path:
    """Not under /tmp, which a system broker may not share with its users."""
    parent = Path(cache_folder(), "probes")
    if spelled(parent) != str(parent):
        raise WrongCall(f"the probe needs a folder with a name in UTF-8, and {parent} is none: set XDG_CACHE_HOME")
    os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
    parent.mkdir(mode=0o700, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=parent))


def _sign(client: Client, workspace: Path, files: Mapping[str, bytes], bundle: output.OutputFile) -> None:
    workspace.mkdir()
    with client.open(workspace, name=PROBE_INTERVAL) as interval:
        for name, data in files.items():
            interval.write(name, data)
    with bundle.writing() as file:
        client.export(file.write, workspace, interval.id, contents=True)


def _write_unsigned(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _print(appraisal: Appraisal, bundle: str | None, kept: str | None, *, as_json: bool) -> None:
    if as_json:
        output.print_json({**appraisal.facts, "bundle": bundle, "kept": kept})
        return
    for line in appraisal.lines:
        output.say(line)
    if bundle:
        output.say(f"  bundle  {bundle}")
        output.say("  check   observer verify BUNDLE --trust <(observer trust)")
    if kept:
        output.say(f"  kept    {kept}")


def _appraisal(report: Report) -> Appraisal:
    verdict = report.result.verdict
    return Appraisal(verdict, _STATUS[verdict], table.as_json(report), list(table.as_lines(report)))


def appraise(verified: Verified, lines: Sequence[bytes], trust: Trust) -> Appraisal:
    """For `verify`, which has accepted these lines as a bundle."""
    return _appraisal(check_report(Opened(verified, lines).written_files(), trust))
