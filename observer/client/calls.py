"""The calls that both clients make."""

import os
from collections.abc import Callable, Sequence
from typing import TypedDict, TypeVar

import msgspec

from broker.protocol import requests
from broker.protocol.framing import VERSION
from broker.protocol.replies import Done, Summary, Welcome
from journal.authority import Policy, Races
from journal.errors import WrongCall
from journal.grants import MAX_GRANTS_PER_RUN, SignedGrant
from journal.ops import Op
from journal.paths import below
from observer.client.core import Call
from observer.client.places import AnyPath, absolute, spelled, within

T = TypeVar("T")


class Limits(TypedDict, total=False):
    """What an interval may do. `lifetime` is in seconds."""

    scope: Sequence[AnyPath]
    deny: Sequence[str]
    allow: Sequence[str]
    hide: Sequence[str]
    operations: Sequence[Op]
    max_file_bytes: int
    max_bytes: int
    max_changes: int
    lifetime: int
    witnessed: bool
    races: Races
    derived: Sequence[str]


def policy_of(workspace: str, limits: Limits) -> Policy:
    if isinstance(limits.get("scope"), str | bytes):
        raise WrongCall("scope takes a list of paths")
    scope = [within(workspace, path) for path in limits.get("scope", ())]
    whole = "." in scope or workspace in scope
    given: dict[str, object] = {**limits, "scope": [] if whole else scope}
    for key in {"deny", "allow", "hide", "derived"} & given.keys():
        if isinstance(patterns := given[key], list | tuple):
            # A pattern's leading slash is the workspace's top, so an absolute path would match nothing.
            given[key] = [f"/{inner}" if (inner := below(workspace, text)) else text for text in map(spelled, patterns)]
    try:
        return msgspec.convert(given, Policy)
    except msgspec.ValidationError as error:
        raise WrongCall(f"these limits are not valid: {error}") from None


def grants_in(files: Sequence[AnyPath]) -> tuple[SignedGrant, ...]:
    if isinstance(files, str | bytes) or len(files) > MAX_GRANTS_PER_RUN:
        raise WrongCall(f"grants are a list of at most {MAX_GRANTS_PER_RUN} files")
    if not files:
        return ()
    from journal.files import read_json

    return tuple(read_json(os.fsdecode(file), SignedGrant, "grant") for file in files)


def hello() -> Call[Welcome]:
    return Call(requests.Hello(VERSION), Welcome)


def opening(path: AnyPath, name: str, limits: Limits, grants: Sequence[AnyPath] = ()) -> Call[Summary]:
    workspace = absolute(path)
    return Call(requests.Open(workspace, name, policy_of(workspace, limits), grants=grants_in(grants)), Summary)


def own_run(welcome: Welcome, path: AnyPath, limits: Limits) -> tuple[str, str] | None:
    """Inside a run, opening its workspace as it is gives the run's workspace and interval."""
    workspace = absolute(path)
    interval = welcome.interval if workspace == welcome.workspace else welcome.shared.get(workspace)
    return (workspace, interval) if interval and not limits else None


def sealing(workspace: str, interval: str) -> Call[Summary]:
    return Call(requests.Seal(workspace, interval), Summary)


def listing(path: AnyPath, limit: int | None, into: list[Summary]) -> Call[Done]:
    return Call(requests.Log(absolute(path), limit), Done, sink=lines_of(Summary, into.append))


def showing(path: AnyPath, interval: str, sink: Callable[[bytes], object], *, reads: bool = True) -> Call[Summary]:
    return Call(requests.Show(absolute(path), interval, reads), Summary, sink=sink)


def exporting(
    path: AnyPath,
    interval: str,
    sink: Callable[[bytes], object],
    contents: bool,
    since: Sequence[int],
    form: requests.Format,
) -> Call[Summary]:
    return Call(requests.Export(absolute(path), interval, contents, tuple(since), form), Summary, sink=sink)


def lines_of(schema: type[T], take: Callable[[T], object]) -> Callable[[bytes], None]:
    """A sink for a stream of JSON lines, which may be cut anywhere."""
    decoder, rest = msgspec.json.Decoder(schema), b""

    def sink(chunk: bytes) -> None:
        nonlocal rest
        whole, _, rest = (rest + chunk).rpartition(b"\n")
        for value in decoder.decode_lines(whole):
            take(value)

    return sink
