"""`observer checkout`."""

import os
from argparse import Namespace

from broker.protocol.review import Scope
from journal.errors import WrongCall
from observer.cli import options, output
from observer.cli.exits import UNDECIDABLE, YES
from observer.cli.progress import Working
from observer.client.blocking import Client
from observer.client.places import absolute
from observer.review import queries
from observer.review.checkout import check_out
from observer.review.contents import Contents


def checkout(arguments: Namespace) -> int:
    target = os.path.join(
        os.path.realpath(os.path.dirname(os.path.abspath(arguments.target))),
        os.path.basename(os.path.abspath(arguments.target)),
    )
    if os.path.lexists(target) or not os.path.isdir(os.path.dirname(target)):
        raise WrongCall(f"{arguments.target} must be a new folder, in one that exists")
    if arguments.record is not None and (arguments.interval or arguments.before):
        raise WrongCall("give an interval or --record, and only one of them")
    asked = Scope(absolute(options.workspace_of(arguments)), arguments.interval.lower())
    with Client() as client, Working("checking out"):
        when = arguments.record if arguments.record is not None else "before" if arguments.before else "after"
        scope, root, entries = queries.tree(client, asked, when)  # type: ignore[arg-type]
        unmade = check_out(entries, root, Contents(client, scope), target, partial=arguments.partial)
    written = f"wrote {output.plural(len(entries) - len(unmade), 'path')} to {arguments.target}"
    text = f"{written}, without {output.listed(unmade)}" if unmade else f"{written}, with the recorded root {root}"
    output.report(arguments.json, {"folder": target, "root": None if unmade else root, "missing": unmade}, text)
    return UNDECIDABLE if unmade else YES
