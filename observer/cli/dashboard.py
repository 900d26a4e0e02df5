"""`observer dashboard`."""

import sys
from argparse import Namespace
from contextlib import ExitStack

from journal.canonical import SHORT_ID
from journal.errors import WrongCall
from journal.files import read_json
from journal.log.heads import Trust
from observer.cli import options, output
from observer.cli.progress import Working
from observer.client.places import absolute
from observer.dashboard import report
from observer.dashboard.resources import Resources

_LAST_PORT = 65535


def dashboard(arguments: Namespace) -> None:
    trust = read_json(arguments.trust, Trust, "trust file") if arguments.trust else None
    resources = Resources(absolute(options.workspace_of(arguments)), trust)
    if arguments.export is None:
        _serve(resources, arguments)
    else:
        _export(resources, arguments)


def _export(resources: Resources, arguments: Namespace) -> None:
    if arguments.port is not None or arguments.no_open:
        raise WrongCall("--export serves nothing, so it takes neither --port nor --no-open")
    budget = report.DEFAULT_BUDGET if arguments.budget is None else arguments.budget
    with output.OutputFile(arguments.export).writing() as file, Working("exporting", shown=arguments.export != "-"):
        page, manifest = report.build(resources, arguments.interval, budget)
        file.write(page)
    if arguments.json:
        output.print_json(manifest, sys.stderr if arguments.export == "-" else sys.stdout)
    else:
        output.say(f"exported {manifest.interval[:SHORT_ID]}. {manifest.notice}", sys.stderr)


def _serve(resources: Resources, arguments: Namespace) -> None:
    import trio

    from observer.dashboard.browser import opened_in_browser
    from observer.dashboard.server import Server

    if arguments.interval or arguments.budget is not None:
        raise WrongCall("INTERVAL and --budget go with --export: the page itself lists every interval")
    if (arguments.port or 0) > _LAST_PORT:
        raise WrongCall(f"--port {arguments.port}: the last port is {_LAST_PORT}")
    # A broker that is out of reach, or refuses, is better heard of here than in the browser.
    resources.intervals(1)
    with ExitStack() as stack:

        def announce(address: str) -> None:
            output.report(arguments.json, {"url": address}, address)
            sys.stdout.flush()
            if not arguments.no_open and not stack.enter_context(opened_in_browser(address, resources.workspace)):
                output.say("observer: found no browser to start: open that address yourself", sys.stderr)
            output.say("Whoever has that address can read this workspace's history. Ctrl-C stops.", sys.stderr)

        trio.run(Server(resources).run, arguments.port or 0, announce)
