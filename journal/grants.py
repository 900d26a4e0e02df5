"""A grant: what one principal may change in one workspace, for how long and how much."""

from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document, Identifier, Signature, Time
from journal.ops import Op

MAX_GRANTS_PER_RUN = 16

GrantPaths = Annotated[tuple[Annotated[str, Meta(max_length=4096)], ...], Meta(max_length=100)]


class Exact(Document, frozen=True):
    path: str
    sha256: Digest


class Grant(Document, frozen=True):
    """Paths are relative to the workspace. What is left out is not limited."""

    version: Literal[1]
    id: Identifier
    issuer: Count
    principal: Count
    workspace: str
    issued: Time
    not_before: Time
    expires: Time
    paths: GrantPaths = ()
    operations: tuple[Op, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    # It ends with the first request that is accepted under it.
    single_use: bool = False
    exact: Exact | None = None


class SignedGrant(Document, frozen=True):
    grant: Grant
    key: Identifier
    signature: Signature


Grants = Annotated[tuple[SignedGrant, ...], Meta(max_length=MAX_GRANTS_PER_RUN)]


class Spent(Document, frozen=True):
    """What was accepted under a grant, by anybody."""

    requests: Count = 0
    bytes_written: Count = 0


class Mandate(Document, frozen=True):
    """A grant as an interval holds it. The rest is how things stood at the commitment."""

    signed: SignedGrant
    spent: Spent = Spent()
    revoked: bool = False


class Under(Document, frozen=True):
    """A grant that a request was judged by. Its `scopes`, each OPERATION:PATH, are those that let it pass."""

    grant: Identifier
    scopes: tuple[str, ...] = ()
