"""What an interval may do, fixed before it opens."""

from hashlib import sha256
from typing import Annotated, Literal, get_args

from msgspec import Meta

from journal.canonical import Count, Digest, Document, Time, digest, encode
from journal.entries import RequestOp

MAX_PATTERNS = 1000
MAX_LIFETIME_SECONDS = 10 * 366 * 86400

Patterns = Annotated[tuple[Annotated[str, Meta(max_length=4096)], ...], Meta(max_length=MAX_PATTERNS)]
Lifetime = Annotated[int, Meta(ge=1, le=MAX_LIFETIME_SECONDS)]
Name = Annotated[str, Meta(max_length=200)]

ALL_OPERATIONS: tuple[RequestOp, ...] = get_args(RequestOp)


class Policy(Document, frozen=True):
    """Paths are relative to the workspace. What is left out is not limited."""

    scope: Patterns = ()
    deny: Patterns = ()
    allow: Patterns = ()
    operations: tuple[RequestOp, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    max_changes: Count | None = None
    lifetime: Lifetime | None = None


class Launch(Document, frozen=True):
    """How the launcher says it set up a run. What the broker established itself is in `Confinement`."""

    workspace: Literal["read-only"]
    network: Literal["none"]
    executable: Digest
    read: Patterns = ()
    variables: Patterns = ()


class Declared(Document, frozen=True):
    """The consumer's declaration that an interval answers, and the size of the log head in it."""

    digest: Digest
    log_size: Count


class Digests(Document, frozen=True):
    policy: Digest
    broker: Digest
    launch: Digest | None = None
    executable: Digest | None = None


class Authority(Document, frozen=True):
    workspace: str
    name: Name
    principal: Count
    policy: Policy
    digests: Digests
    expires: Time | None = None
    launch: Launch | None = None
    declaration: Declared | None = None

    @property
    def digest(self) -> str:
        # Plain SHA-256 of the canonical bytes, as an Observed Effect statement defines it.
        return sha256(encode(self)).hexdigest()


def digests_of(policy: Policy, launch: Launch | None, broker: str) -> Digests:
    return Digests(
        policy=digest("policy", encode(policy)),
        broker=broker,
        launch=digest("launch", encode(launch)) if launch else None,
        executable=launch.executable if launch else None,
    )
