"""How a request names a workspace and an interval."""

from typing import Annotated

from msgspec import Meta

Workspace = Annotated[str, Meta(pattern=r"\A/", max_length=4095)]
# An id, a unique prefix of one, or nothing for the latest.
Selector = Annotated[str, Meta(max_length=64)]
