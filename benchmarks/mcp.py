"""Writes and reads through the official MCP client and `observer mcp`, beside the plain client."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client as McpClient
from mcp import StdioServerParameters

from benchmarks.harness import (
    CHECKOUT,
    OBSERVER,
    add_to_installation,
    fresh_broker,
    interleaved,
    ratio,
    row,
    spread,
    table,
)
from observer import Client, Interval
from observer.mcp.schemas import MAX_PAGE_BYTES

# Each with its number of rounds.
SIZES = (("4 KiB", 4 << 10, 500), ("8 MiB", 8 << 20, 9))


def _text(size: int) -> str:
    """Lines of 64 characters. No content comes twice, so the store saves nothing."""
    return os.urandom(size // 65 * 32).hex("\n", 32)


def _compare(call: Callable[..., Any], interval: Interval, workspace: Path, label: str, size: int, rounds: int) -> None:
    texts = [_text(size) for _ in range(2 * rounds)]

    def read_all_pages() -> None:
        offset = 0
        while offset is not None:
            page = call("read", path="mcp.txt", offset=offset, max_bytes=MAX_PAGE_BYTES, max_lines=MAX_PAGE_BYTES)
            offset = page.get("next_offset")

    pairs = {
        "Write": (
            lambda: call("write", path="mcp.txt", content=texts.pop()),
            lambda: interval.write("plain.txt", texts.pop().encode()),
        ),
        # The plain client has no read: its user reads the file, and hashes it for `expect`.
        "Read": (read_all_pages, lambda: hashlib.sha256((workspace / "plain.txt").read_bytes()).hexdigest()),
    }
    for verb, works in pairs.items():
        ours, theirs = interleaved(rounds, *works)
        row(f"{verb} {label}", spread(ours), spread(theirs), ratio(ours, theirs))


def tools(scratch: Path) -> None:
    add_to_installation(f"{CHECKOUT}[mcp]")
    (workspace := scratch / "mcp").mkdir()
    table("Call", "Through MCP, ms", "Plain, ms", "Ratio")
    with fresh_broker(scratch), Client() as client, client.open(workspace) as interval:
        server = StdioServerParameters(command=OBSERVER, args=["mcp"], env=dict(os.environ), cwd=workspace)
        with start_blocking_portal("trio") as portal, portal.wrap_async_context_manager(McpClient(server)) as agent:

            def call(tool: str, **arguments: object) -> Any:
                result = portal.call(partial(agent.call_tool, tool, arguments))
                assert not result.is_error, result.content
                return result.structured_content

            # The first change opens the interval.
            call("write", path="mcp.txt", content="")
            for size in SIZES:
                _compare(call, interval, workspace, *size)
