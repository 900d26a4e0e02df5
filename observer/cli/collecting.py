"""`observer gc`."""

import getpass
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator

from broker.protocol.collecting import MAX_TEXT_BYTES, Collect, Collected
from journal.canonical import SHORT_ID
from journal.errors import WrongCall
from observer.cli import options, output, times
from observer.cli.exits import REFUSED, YES
from observer.cli.output import plural
from observer.cli.progress import Working
from observer.cli.selecting import path_in_workspace
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute


def gc(arguments: Namespace) -> int:
    named = arguments.purge or ()
    if arguments.before and (named or arguments.purge_text):
        raise WrongCall("--before goes with no purge: a purge takes versions of any age")
    digests = [word.lower() for word in named if re.fullmatch("[0-9a-fA-F]{64}", word)]
    paths = [path_in_workspace(arguments, word) for word in named if word.lower() not in digests]
    if "" in paths:
        raise WrongCall("that is the whole workspace: `observer gc --before 0s` drops every content")
    workspace, text = absolute(options.workspace_of(arguments)), _secret() if arguments.purge_text else b""
    request = Collect(workspace, arguments.dry_run, arguments.before, tuple(paths), tuple(digests), text.hex())
    with Client() as client, Working("purging" if request.is_purge else "collecting"):
        collected = client.perform(Call(request, Collected))
    output.report(arguments.json, collected, *_lines(collected, is_purge=request.is_purge))
    return REFUSED if request.is_purge and not collected.contents else YES


def _secret() -> bytes:
    """Never from an argument, which other users and the shell's history would see."""
    if sys.stdin.isatty():
        text = os.fsencode(getpass.getpass("The secret (not shown): "))
    else:
        text = sys.stdin.buffer.read(MAX_TEXT_BYTES + 8).removeprefix(b"\xef\xbb\xbf")
    text = text.strip()
    if not text or len(text) > MAX_TEXT_BYTES or b"\n" in text:
        raise WrongCall(f"give one line of the secret on standard input, of at most {MAX_TEXT_BYTES:,} bytes")
    return text


def _size(count: float) -> str:
    unit, scale = next((u, s) for u, s in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 0)) if count >= s)
    return f"{count / scale:.1f} {unit}" if scale else f"{count} B"


def _lines(done: Collected, *, is_purge: bool) -> Iterator[str]:
    for each in done.largest:
        age = times.shown(each.time, relative=True)
        yield f"{_size(each.stored_bytes):>10}  {each.sha256[:SHORT_ID]}  {age:<15}  {each.reason:<9}  {each.path}"
    if more := done.contents - len(done.largest):
        yield f"{'':>10}  and {plural(more, 'smaller one')}"
    verb, holds = ("would drop", "would hold") if done.dry_run and done.contents else ("dropped", "holds")
    what = f"{verb} {plural(done.contents, 'content')}, freeing {_size(done.freed_bytes)}"
    what = what if done.contents else "no stored version matches" if is_purge else "nothing to drop"
    yield f"{what}; the history {holds} {_size(done.bytes_after)} of its {_size(done.quota_bytes)}"
    if not is_purge and done.kept_bytes > done.quota_bytes // 2:
        yield f"{_size(done.kept_bytes)} stay for recent work; `observer gc --before 0s` drops that too"
    if done.standing:
        yield f"still in the workspace: {output.listed(done.standing)}"
        yield "change that yourself, since a run or an undo that replaces it stores it again"
