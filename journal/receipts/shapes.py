"""A receipt as the format's schema has it, with the two members that obsigna 0.16.0 adds."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from journal.canonical import Count, Document
from journal.disclosure import Envelope

VERSION = "0.5.0"
CREDENTIALS = "https://www.w3.org/ns/credentials/v2"
CONTEXTS = {
    version: f"https://agentreceipts.ai/context/v{number}"
    for number, versions in enumerate((("0.1.0", "0.2.0", "0.2.1", "0.3.0", "0.4.0"), ("0.5.0",), ("0.6.0",)), 1)
    for version in versions
}
# A verifier holds the id of each in memory.
MAX_RECEIPTS = 5_000_000

_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
ReceiptId = Annotated[str, Meta(pattern=rf"\Aurn:receipt:{_UUID}\Z")]
Hash = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
Moment = Annotated[str, Meta(pattern=r"(?ai)\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)\Z")]
Filled = Annotated[str, Meta(min_length=1)]
Risk = Literal["low", "medium", "high", "critical"]


class Operator(Document, frozen=True):
    id: str
    name: str


class Issuer(Document, frozen=True):
    id: str
    type: str | None = None
    name: str | None = None
    operator: Operator | None = None
    model: str | None = None
    session_id: str | None = None
    runtime: dict[str, Any] | None = None


class Principal(Document, frozen=True):
    id: str
    type: Literal["HumanPrincipal", "OrganizationPrincipal"] | None = None


class Target(Document, frozen=True):
    system: str | None = None
    resource: str | None = None


class PeerCredential(Document, frozen=True):
    platform: str
    pid: Annotated[int, Meta(ge=-(2**31), le=2**32)]
    uid: Count | None = None
    gid: Count | None = None
    exe_path: str | None = None


class EmitterMetadata(Document, frozen=True):
    drop_count: Count | None = None


class Action(Document, frozen=True):
    id: Annotated[str, Meta(pattern=rf"\Aact_{_UUID}\Z")]
    type: str
    risk_level: Risk
    timestamp: Moment
    tool_name: str | None = None
    target: Target | None = None
    parameters_hash: Hash | None = None
    # An envelope or, before version 0.3.0, a map of texts.
    parameters_disclosure: dict[str, Any] | None = None
    peer_credential: PeerCredential | None = None
    emitter_metadata: EmitterMetadata | None = None
    trusted_timestamp: str | None = None
    idempotency_key: Filled | None = None


class Intent(Document, frozen=True):
    conversation_hash: Hash | None = None
    prompt_preview: str | None = None
    prompt_preview_truncated: bool | None = None
    reasoning_hash: Hash | None = None


class StateChange(Document, frozen=True):
    before_hash: Hash
    after_hash: Hash


class Outcome(Document, frozen=True):
    status: Literal["success", "failure", "pending"]
    error: str | None = None
    reversible: bool | None = None
    reversal_method: str | None = None
    reversal_window_seconds: Count | None = None
    reversal_of: ReceiptId | None = None
    state_change: StateChange | None = None
    response_hash: Hash | None = None
    response_disclosure: Envelope | None = None


class Authorization(Document, frozen=True):
    scopes: Annotated[tuple[str, ...], Meta(min_length=1)]
    granted_at: Moment
    expires_at: Moment | None = None
    grant_ref: str | None = None


class Delegator(Document, frozen=True):
    id: str


class Delegation(Document, frozen=True):
    parent_chain_id: str
    parent_receipt_id: ReceiptId
    delegator: Delegator


class Link(Document, frozen=True):
    chain_id: str
    sequence: Count
    previous_receipt_hash: Hash | None
    terminal: bool | None = None
    status: Literal["complete", "interrupted"] | None = None

    def __post_init__(self) -> None:
        if self.terminal is False or (self.status and not self.terminal):
            raise ValueError("`terminal` is true or left out, and a `status` needs it")


class KeyRotation(Document, frozen=True):
    event_type: Literal["key_rotated"]
    new_public_key: Annotated[str, Meta(pattern=r"\Au[A-Za-z0-9_-]{43}\Z")]
    old_key_fingerprint: Hash
    new_key_fingerprint: Hash
    old_algorithm: Literal["ed25519"]
    new_algorithm: Literal["ed25519"]
    signed_with: Literal["old"]


class Subject(Document, frozen=True, forbid_unknown_fields=False):
    """The format leaves it open to further members."""

    principal: Principal
    action: Action
    outcome: Outcome
    chain: Link
    intent: Intent | None = None
    authorization: Authorization | None = None
    delegation: Delegation | None = None
    key_rotation: KeyRotation | None = field(default=None, name="keyRotation")
    correlation_id: Filled | None = None


class Proof(Document, frozen=True, rename="camel"):
    type: Literal["Ed25519Signature2020"]
    created: Moment
    verification_method: str
    proof_purpose: Literal["assertionMethod"]
    # The last digit has four spare bits. With any of them set, one signature would have several spellings.
    proof_value: Annotated[str, Meta(pattern=r"\Au[A-Za-z0-9_-]{85}[AQgw]\Z")]


class Receipt(Document, frozen=True):
    context: tuple[str, ...] = field(name="@context")
    id: ReceiptId
    type: tuple[Literal["VerifiableCredential"], Literal["AgentReceipt"]]
    version: str
    issuer: Issuer
    issued: Moment = field(name="issuanceDate")
    subject: Subject = field(name="credentialSubject")
    proof: Proof | None = None

    def __post_init__(self) -> None:
        if self.version not in CONTEXTS:
            raise ValueError(f"its version is none of {', '.join(CONTEXTS)}")
        if self.context[:2] != (CREDENTIALS, CONTEXTS[self.version]):
            raise ValueError(f"its `@context` is not that of version {self.version}")
