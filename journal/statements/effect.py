"""The Observed Effect predicate, version 0.10.0: its members, and the tier that follows from them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from journal.canonical import Count, Digest, Signature
from journal.statements.envelope import Part

PREDICATE_TYPE = "https://probityai.github.io/agent-evidence-vectors/predicate/v1/observed-effect"

Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z")]
Text = Annotated[str, Meta(min_length=1)]
# One spelling for each instant, so that times compare as strings.
Second = Annotated[str, Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z\Z")]
Tier = Literal["voluntary", "authoritative"]


class Interval(Part, frozen=True):
    before_root: str
    after_root: str
    base_resolution: Literal["supplied", "recorded-parent", "empty-tree"]
    opened_at: Second
    sealed_at: Second


class Span(Struct, frozen=True, forbid_unknown_fields=True):
    start: Second = field(name="from")
    end: Second = field(name="to")


class Coverage(Part, frozen=True):
    scope_complete: bool
    gaps: list[str]
    not_established: Text | UnsetType = UNSET
    unobserved_intervals: list[Span] | UnsetType = UNSET


class Anchor(Part, frozen=True):
    kind: Literal["rfc3161", "transparency-log", "opentimestamps"]
    digest: Hex


class PriorCommitment(Part, frozen=True):
    committed_at: Second
    witness_nonce: Digest
    commitment_digest: Digest
    keyid: Hex
    sig: Signature
    external_anchor: Anchor | UnsetType = UNSET


class Runtime(Part, frozen=True):
    platform: Text


class Observation(Part, frozen=True):
    vantage: Literal["below-observed", "peer", "self"]
    origin: Literal["self", "first-hand", "third-party-control-plane", "log-import"]
    coverage: Coverage
    observed_signers: list[Hex]
    prior_commitment: PriorCommitment | UnsetType = UNSET
    runtime: Runtime | UnsetType = UNSET


class ByteRange(Part, frozen=True):
    start: Count
    end: Count


class Read(Part, frozen=True):
    path: str
    pre_state_digest: str
    blob_digest: str
    read_state: Literal["bytes-read", "no-bytes-read", "unavailable"]
    byte_range: ByteRange | UnsetType = UNSET
    range_digest: str | UnsetType = UNSET


class Write(Part, frozen=True):
    path: str
    pre_state_digest: str
    post_state_digest: str
    in_scope: bool


class DualValue(Part, frozen=True):
    fact: Text
    observed_value: str
    reported_value: str
    agreement: Literal["agree", "disagree", "one-sided"]


class Join(Struct, frozen=True, forbid_unknown_fields=True):
    sha256: Digest


class Effect(Part, frozen=True):
    interval_id: Text
    tier: Tier
    mutation: Literal["observed", "none"]
    hash_algorithm: Literal["sha256", "sha1"]
    interval: Interval
    path_scope: list[str]
    authority_digest: Digest
    observation: Observation
    reads: list[Read]
    writes: list[Write]
    dual_values: list[DualValue]
    does_not_assert: list[str]
    issued_at: Second
    code_digest: Join | UnsetType = UNSET
    invocation_binding: Join | UnsetType = UNSET


class Scope:
    """Whether a path lies under one of some folders, in logarithmic time."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._outermost: list[str] = []
        for folder in sorted(folder.removesuffix("/") + "/" for folder in folders):
            if not (self._outermost and folder.startswith(self._outermost[-1])):
                self._outermost.append(folder)

    def __contains__(self, path: str) -> bool:
        place = bisect_right(self._outermost, path + "/")
        return place > 0 and (path + "/").startswith(self._outermost[place - 1])


def chain_faults(before_root: str, writes: Iterable[Write], after_root: str) -> Iterator[str]:
    root = before_root
    for number, row in enumerate(writes):
        if row.pre_state_digest != root:
            yield f"write {number} should start from the root {root}, but starts from {row.pre_state_digest}"
        root = row.post_state_digest
    if root != after_root:
        yield f"the writes lead to the root {root}, but the after-root is {after_root}"


def gaps_in_scope(coverage: Coverage, path_scope: list[str]) -> bool:
    """A gap above a scope's folder hides it just as one inside it does."""
    scope, gaps = Scope(path_scope), Scope(coverage.gaps)
    return any(gap in scope for gap in coverage.gaps) or any(folder in gaps for folder in path_scope)


def why_voluntary(observation: Observation, path_scope: list[str]) -> Iterator[str]:
    """The tier is `authoritative` exactly if this gives nothing."""
    coverage = observation.coverage
    if observation.vantage != "below-observed":
        yield f"the vantage is {observation.vantage}"
    if not path_scope:
        yield "the scope is empty"
    if gaps_in_scope(coverage, path_scope):
        yield "a gap lies in the scope"
    if coverage.not_established:
        yield f"coverage is not established: {coverage.not_established}"
    if coverage.unobserved_intervals:
        yield "a span of time was not observed"


def tier_of(observation: Observation, path_scope: list[str]) -> Tier:
    return "voluntary" if any(why_voluntary(observation, path_scope)) else "authoritative"
