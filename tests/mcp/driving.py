"""The official client, as plain calls."""

from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client


class Agent:
    def __init__(self, portal, client):
        self.wait, self.client = portal.call, client
        self.begin = portal.start_task_soon

    def __call__(self, tool, path, **arguments):
        """The client checks the result against the tool's schema."""
        result = self.wait(self.client.call_tool, tool, {"path": str(path), **arguments})
        assert not result.is_error, result.content
        return result.structured_content

    def fails(self, tool, path, **arguments):
        result = self.wait(self.client.call_tool, tool, {"path": str(path), **arguments})
        assert result.is_error, result.content
        return result.content[0].text

    def history(self, path, **arguments):
        events = self("history", path, **arguments)["events"]
        return [(event["action"], event["agent"], event.get("other_path")) for event in events]


@contextmanager
def connected(site, *arguments, **options):
    server = StdioServerParameters(command=site.command, args=list(arguments), env=site.env, cwd=site.workspace)
    with (
        open(site.out / "stderr", "w") as errors,
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(Client(stdio_client(server, errors), **options)) as client,
    ):
        yield Agent(portal, client)
