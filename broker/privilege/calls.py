"""What can be called across a channel. Each protocol is a table: its type hints give the schemas of its messages."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import getmembers, isfunction
from typing import Any, Literal, NamedTuple, Protocol, get_type_hints

from msgspec import msgpack
from msgspec.structs import replace

from broker.protocol.replies import Progress
from broker.seam import Descriptor, Findings, FolderFacts, Intent, Opened, Port, Step, Worker
from isolation.inspection import Claim
from journal.intervals import Commitment, Confinement
from journal.records import Peer

Purpose = Literal["questions", "workspace", "view", "proxy"]


class ControlCalls(Protocol):
    def build(self) -> str: ...

    def serve(self, purpose: Purpose, channel: Descriptor) -> None:
        """Answer on a further channel, in a thread of its own."""


class QuestionCalls(Protocol):
    def folder(self, path: str, guarded: bool) -> FolderFacts: ...

    def inspect(self, pid: int, launcher: int, claim: Claim) -> Confinement: ...

    def hashed(self, token: int) -> Progress: ...


class WorkspaceCalls(Worker, Protocol):
    def begin(self, token: int, workspace: str) -> Descriptor:
        """The first call. Other channels name this workspace by `token`. Returns the prompt descriptor."""

    def take_turn(self) -> None: ...

    def end_turn(self) -> None: ...


class ViewCalls(Protocol):
    def mount(self, device: Descriptor, owner: Peer, mount_points: list[str]) -> None: ...

    def activate(self, token: int, commitment: Commitment, channel: Descriptor) -> None:
        """On `channel` the view calls its recorder, and while it waits answers what the keeper asks of the worker."""

    def settle(self, peer: Peer, asked: list[str], written: dict[str, str | None]) -> dict[str, str]: ...

    def stop(self) -> str: ...


class ProxyCalls(Protocol):
    def start(self, ports: list[Port], hosts: list[str], channel: Descriptor) -> None: ...

    def stop(self) -> None: ...


class NoteCalls(Protocol):
    def note(self, host: str, port: int, address: str, refusal: str) -> bool: ...


# Gives a value with each descriptor in it exchanged.
Exchange = Callable[[Any, Callable[[int], Descriptor]], Any]


def _in_item(item: Intent | Opened, exchange: Callable[[int], Descriptor]) -> Intent | Opened:
    if isinstance(item, Intent) and any(isinstance(content, int) for content in item.contents):
        return replace(item, contents=[exchange(each) if isinstance(each, int) else each for each in item.contents])
    return item


def _in_step(step: Step, exchange: Callable[[int], Descriptor]) -> Step:
    return replace(step, content=exchange(step.content)) if isinstance(step.content, int) else step


def _in_findings(findings: Findings, exchange: Callable[[int], Descriptor]) -> Findings:
    orphans = [(path, exchange(fd)) for path, fd in findings.orphans]
    return replace(findings, orphans=orphans) if orphans else findings


# Every type that holds a descriptor must stand here: a number from the other side is never one of ours.
_EXCHANGES: dict[object, Exchange] = {
    Descriptor: lambda fd, exchange: exchange(fd),
    Findings: _in_findings,
    Sequence[Step]: lambda steps, exchange: [_in_step(step, exchange) for step in steps],
    Sequence[Intent | Opened]: lambda items, exchange: [_in_item(item, exchange) for item in items],
    list[Port]: lambda ports, exchange: [port._replace(listener=exchange(port.listener)) for port in ports],
}


class Signature(NamedTuple):
    parameters: list[str]
    decode_arguments: Callable[[Any], Any]
    decode_result: Callable[[Any], Any]
    # For each argument that can hold descriptors, its position.
    in_arguments: list[tuple[int, Exchange]]
    in_result: Exchange | None


@cache
def signatures(protocol: type) -> dict[str, Signature]:
    table = {}
    for name, function in getmembers(protocol, isfunction):
        if not name.startswith("_") and name not in ("turn", "prompt_descriptor"):
            hints = get_type_hints(function)
            result = hints.pop("return")
            table[name] = Signature(
                list(hints),
                msgpack.Decoder(tuple[*hints.values()] if hints else tuple[()]).decode,  # type: ignore[misc]
                msgpack.Decoder(result).decode,
                [(position, _EXCHANGES[hint]) for position, hint in enumerate(hints.values()) if hint in _EXCHANGES],
                _EXCHANGES.get(result),
            )
    return table
