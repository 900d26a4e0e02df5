"""The tools on the official SDK, over standard input and output."""

import signal
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NamedTuple

import anyio
import mcp_types as types
import msgspec
import trio
from mcp import MCPError, stdio_server
from mcp.server.lowlevel import Server

from broker.protocol.history import Past
from journal.errors import Denied, ObserverError, WrongCall
from observer.mcp import schemas
from observer.mcp.editing import MAX_CONTENT_BYTES
from observer.mcp.intervals import Interval
from observer.mcp.schemas import Changed, Page
from observer.mcp.tools import Tools

# JSON spells a byte in six characters at most.
MAX_MESSAGE_CHARACTERS = 8 * MAX_CONTENT_BYTES
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_INSTRUCTIONS = (
    "Change the files in {workspace} with these tools: Observer records each change before it makes it. "
    "Others may be working there too. When a tool says that a file has changed, read it again and redo your change. "
    "Any other denial is the user's decision, so do not work around it."
)


class _Tool(NamedTuple):
    title: str
    takes: type[schemas.Arguments]
    gives: type[msgspec.Struct]
    call: Callable[[Tools, Any], msgspec.Struct]
    # A second call with the same arguments changes no file further.
    is_idempotent: bool = True


_TOOLS = {
    "read": _Tool("Read a file or a folder", schemas.Read, Page, Tools.read),
    "write": _Tool("Write a file", schemas.Write, Changed, Tools.write),
    "edit": _Tool("Edit a file", schemas.Edit, Changed, Tools.edit, is_idempotent=False),
    "move": _Tool("Move a file or a folder", schemas.Move, Changed, Tools.move),
    "remove": _Tool("Remove a file or a folder", schemas.Remove, Changed, Tools.remove),
    "history": _Tool("Show who changed a path", schemas.History, Past, Tools.history),
}


def _schema(struct: type) -> dict[str, Any]:
    """The protocol wants an object at the top, where msgspec puts a reference."""
    definitions = msgspec.json.schema(struct)["$defs"]
    top: dict[str, Any] = definitions.pop(struct.__name__)
    return top | ({"$defs": definitions} if definitions else {})


def _described(name: str, tool: _Tool, workspace: str) -> types.Tool:
    takes, changes = _schema(tool.takes), tool.gives is Changed
    del takes["description"]
    return types.Tool(
        name=name,
        title=tool.title,
        # Not every harness shows a server's instructions.
        description=" ".join((tool.takes.__doc__ or "").split()) + f" The workspace is {workspace}",
        input_schema=takes,
        output_schema=_schema(tool.gives),
        annotations=types.ToolAnnotations(
            read_only_hint=not changes,
            destructive_hint=changes,
            idempotent_hint=tool.is_idempotent,
            open_world_hint=False,
        ),
    )


def _answer(tools: Tools, tool: _Tool, arguments: object) -> types.CallToolResult:
    try:
        result = tool.call(tools, msgspec.convert(arguments, tool.takes))
    except msgspec.ValidationError as error:
        return _failure(f"the arguments are not valid: {error}")
    except Denied as denial:
        return _failure(f"denied ({denial.reason}, record {denial.record}): {denial}")
    except (ObserverError, OSError) as error:
        return _failure(str(error))
    fields = msgspec.to_builtins(result)
    # A file's text has a block of its own, so that a model can copy from it without undoing JSON's escapes.
    texts = [msgspec.json.encode({key: value for key, value in fields.items() if key != "content"}).decode()]
    texts += [fields["content"]] if fields.get("content") else []
    return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], structured_content=fields)


def _failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def _server(tools: Tools, turn: trio.CapacityLimiter) -> Server[Any]:
    workspace = tools.folder.workspace

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, tool, workspace) for name, tool in _TOOLS.items()])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in _TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool '{call.name}'; there are: {', '.join(_TOOLS)}")
        # A call that has begun runs to its end, even if it is cancelled, so the seal never cuts one off.
        return await trio.to_thread.run_sync(_answer, tools, _TOOLS[call.name], call.arguments or {}, limiter=turn)

    return Server(
        "observer",
        version=version("observer-broker"),
        instructions=_INSTRUCTIONS.format(workspace=workspace),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


class _Input(anyio.AsyncFile[str]):
    """The SDK's own reader has no limit, cannot be cancelled, and would put U+FFFD for stray bytes into files."""

    is_overrun = False

    def __init__(self) -> None:
        super().__init__(open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False))  # noqa: SIM115

    async def readline(self) -> str:
        line = await trio.to_thread.run_sync(self.wrapped.readline, MAX_MESSAGE_CHARACTERS + 1, abandon_on_cancel=True)
        self.is_overrun = len(line) > MAX_MESSAGE_CHARACTERS
        return "" if self.is_overrun else line


async def serve(interval: Interval) -> None:
    """Until the end of input or a signal. From then on signals are ignored, so that none cuts the seal short."""
    turn, stdin = trio.CapacityLimiter(1), _Input()
    server = _server(Tools(interval), turn)

    async def converse() -> None:
        try:
            async with stdio_server(stdin) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except* ConnectionError:
            pass  # The harness has gone, which is an end like any other.
        nursery.cancel_scope.cancel()

    # The receiver puts these handlers back.
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)
    with trio.open_signal_receiver(*_ENDING_SIGNALS) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(converse)
            await anext(signals)
            nursery.cancel_scope.cancel()
            # The SDK may be stuck in a reply that nobody reads. If sealing fails here, the caller tries and reports.
            with trio.CancelScope(shield=True), suppress(ObserverError):
                await trio.to_thread.run_sync(interval.seal, limiter=turn)
    if stdin.is_overrun:
        raise WrongCall(f"a message was longer than {MAX_MESSAGE_CHARACTERS:,} characters")
