"""`observer disclose`. The private key stays in this process: a broker is at most asked for an interval's summary."""

import json
import os
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from broker.protocol.address import default_home
from broker.protocol.replies import Row
from journal import forensic_keys
from journal.bundle_files import lines_in
from journal.canonical import SHORT_ID
from journal.errors import Refused, WrongCall
from journal.paths import below
from journal.receipts.spelling import prefixed_hash
from journal.revealing import Found, Revealed, concealed_in, reveal
from journal.statements.strict_json import Malformed, parse_all
from observer.cli import options, output
from observer.cli.documents import documents_in
from observer.cli.exits import REFUSED, YES
from observer.client import calls
from observer.client.blocking import Client


def disclose(arguments: Namespace) -> int:
    if arguments.new_key is not None:
        return _new_key(arguments)
    private, source = forensic_keys.read_private(arguments.key), arguments.source
    if source == "-" or (os.path.exists(source) and not os.path.isdir(source)):
        found = _in_file(source)
    elif re.fullmatch("[0-9a-fA-F]*", source):
        found = _in_run(options.workspace_of(arguments), source)
    else:
        raise WrongCall(f"'{source}' is neither a file nor the id of an interval")
    values = [reveal(each, private) for each in found]
    if not values:
        raise Refused(f"{'standard input' if source == '-' else source or 'the interval'} holds no concealed value")
    lines = (line for value in values for line in _lines(value))
    output.report(arguments.json, {"values": values}, *lines)
    return YES if all(value.state == "opened" for value in values) else REFUSED


def _new_key(arguments: Namespace) -> int:
    path = arguments.new_key
    if arguments.source or path in ("", "-"):
        raise WrongCall("--new-key takes the name of a new file, and nothing to open")
    if below(default_home(), os.path.realpath(path)) is not None:
        raise WrongCall(f"{path} lies in the broker's state folder, and the broker must never hold the private key")
    fingerprint = prefixed_hash(forensic_keys.create_pair(path))
    public = os.path.abspath(path + forensic_keys.PUBLIC_SUFFIX)
    output.report(
        arguments.json,
        {"private": os.path.abspath(path), "public": public, "fingerprint": fingerprint},
        f"made the forensic key {fingerprint}",
        f"Keep {path} where no broker and no agent can read it. Put this line at the top of broker.toml:",
        f"  forensic_public_key = {json.dumps(public, ensure_ascii=False)}",
        "Then run `observer broker stop`, or for the system broker `systemctl reload observer`.",
    )
    return YES


def _in_file(path: str) -> Iterator[Found]:
    number = 0
    try:
        for document in documents_in(path, lines_in(path)):
            for value in parse_all(document, "it"):
                number += 1
                yield from (each._replace(place=f"value {number} {each.place}") for each in concealed_in(value))
    except Malformed as error:
        raise Malformed(f"{path}, value {number + 1}: {error}") from None


def _in_run(workspace: str, selector: str) -> Iterator[Found]:
    """Its command, and those of its delegates and theirs."""
    delegates: list[str] = []

    def note(row: Row) -> None:
        if row.op == "delegate" and row.outcome == "allowed" and row.to and row.to not in delegates:
            delegates.append(row.to)

    def of(interval: str) -> Iterator[Found]:
        summary = client.perform(calls.showing(workspace, interval, calls.lines_of(Row, note), reads=False))
        place = f"interval {summary.id[:SHORT_ID]} ({summary.name})"
        return concealed_in(msgspec.to_builtins(summary.authority.command), place)

    with Client() as client:
        yield from of(selector)
        for delegate in delegates:
            # Its launch may have failed before its interval was opened.
            with suppress(WrongCall):
                yield from of(delegate)


def _lines(value: Revealed) -> Iterator[str]:
    if value.parameters is None:
        yield f"{value.place}: not opened: {value.problem}"
        return
    yield f"{value.place}: matches its digest"
    for name, each in value.parameters.items():
        if name == "command" and isinstance(each, list) and all(isinstance(word, str) for word in each):
            yield f"  command: {shlex.join(each)}"
        elif name != "salt":
            yield f"  {name}: {each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)}"
