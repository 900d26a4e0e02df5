"""What an interval may do, fixed before it opens."""

from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta

from journal.canonical import Count, Digest, Document, Identifier, Time, digest, encode
from journal.disclosure import Concealed
from journal.grants import MAX_GRANTS_PER_RUN, Mandate
from journal.ops import Op

MAX_PATTERNS = 1000
MAX_NAME_CHARACTERS = 200
MAX_LIFETIME_SECONDS = 10 * 366 * 86400

Patterns = Annotated[tuple[Annotated[str, Meta(max_length=4096)], ...], Meta(max_length=MAX_PATTERNS)]
Lifetime = Annotated[int, Meta(ge=1, le=MAX_LIFETIME_SECONDS)]
Name = Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Access = Literal["view", "read-only"]
Races = Literal["refuse", "record"]
Network = Literal["none", "proxy", "open"]


class Committed(Document, frozen=True):
    """A version of a protected path that git held before the run. For a link, the digest is of its target."""

    path: str
    sha256: Digest
    link: bool = False


class Policy(Document, frozen=True):
    """Paths are relative to the workspace. What is left out is not limited."""

    scope: Patterns = ()
    deny: Patterns = ()
    allow: Patterns = ()
    # Neither read nor changed, whatever `allow` says.
    hide: Patterns = ()
    # Denied, except for folders and for checking out a committed version.
    protect: Patterns = ()
    committed: Annotated[tuple[Committed, ...], Meta(max_length=MAX_PATTERNS)] = ()
    # Deny git hooks, and git settings that can run code. That takes contents, so a verifier cannot check it.
    guard_git: bool = False
    operations: tuple[Op, ...] | None = None
    max_file_bytes: Count | None = None
    max_bytes: Count | None = None
    max_changes: Count | None = None
    lifetime: Lifetime | None = None
    # No change is taken before a quorum of witnesses has cosigned the commitment.
    witnessed: bool = False
    # What becomes of a change that would lose somebody's update.
    races: Races = "refuse"
    # Files that are made from others, so that replacing one loses no update.
    derived: Patterns = ()


class Launch(Document, frozen=True):
    """How the launcher says it set up a run. What the broker established itself is in `Confinement`."""

    workspace: Access
    network: Network
    executable: Digest
    read: Patterns = ()
    variables: Patterns = ()
    # The run's other workspaces.
    share: Patterns = ()
    # Writable, kept between runs, and not observed.
    scratch: Patterns = ()
    # What the proxy connects to, each as HOST:PORT, and the ports that lead to the host's own.
    hosts: Patterns = ()
    forward: tuple[Port, ...] = ()
    profile: Name = ""
    # HOME, where it is a private copy on the host.
    home: str = ""
    # Files under HOME that go back to the host without a record.
    returns: Patterns = ()


class Declared(Document, frozen=True):
    """The consumer's declaration that an interval answers, and the size of the log head in it."""

    digest: Digest
    log_size: Count


class Parent(Document, frozen=True):
    """The run that a delegate acts for."""

    actor: str
    # Its interval on the same workspace, and the digest of that one's commitment.
    interval: Identifier
    commitment: Digest
    # The hash of its `delegation` record, which stands in the chain of its first workspace.
    record: Digest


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
    parent: Parent | None = None
    # Every change needs the consent of each.
    mandates: Annotated[tuple[Mandate, ...], Meta(max_length=MAX_GRANTS_PER_RUN)] = ()
    # Of a run's first interval: its `command`, as a list of words.
    command: Concealed | None = None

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
