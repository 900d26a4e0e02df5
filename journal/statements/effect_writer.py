"""A sealed interval as one Observed Effect statement, or the reason why no true one exists."""

from hashlib import sha256

from msgspec import UNSET

from journal.canonical import encode, in_seconds
from journal.coverage import coverage_of
from journal.errors import Refused
from journal.intervals import prior_commitment_bytes
from journal.records import Gap, Reads, Record
from journal.statements.blind_spots import BlindSpots
from journal.statements.effect import (
    PREDICATE_TYPE,
    Effect,
    Interval,
    Join,
    Observation,
    PriorCommitment,
    Read,
    Write,
    tier_of,
)
from journal.statements.envelope import MAX_STATEMENT_BYTES, STATEMENT_TYPE, Statement, Subject
from journal.statements.ticks import tick_after, tick_before
from journal.statements.window import Step, Window

# What a row takes at least, beside its path.
_ROW_BYTES = 190
_WHICH_BYTES = "which bytes of a file were read: a read row says that this version was opened"
_WHO = "that the agent made the writes to paths that are named as gaps: others changed those too"
_WHEN = "that others' writes came after openedAt: some lie between the commitment and that second"
_TOO_BRIEF = (
    "the format counts whole seconds, and it was sealed in the second in which it opened. "
    "Seal a second later, or use `run --attest`"
)
_OTHER_WORKSPACES = "anything about the run's other workspaces: each has an interval and a statement of its own"


class _Rows:
    """What one pass over the window finds."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self.reads: list[Read] = []
        self.writes: list[Write] = []
        self.blind_spots = BlindSpots(window)
        # The earliest times of the interval's own rows, and of others'.
        self.first_own: str | None = None
        self.first_foreign: str | None = None
        self._least_bytes = 0
        for record, steps in window.steps():
            self._add(record, steps)

    def _add(self, record: Record, steps: list[Step]) -> None:
        event, interval = record.event, self._window.commitment.interval
        concerns = getattr(event, "interval", None)
        reads = []
        if isinstance(event, Gap) and concerns in (None, interval):
            self.blind_spots.add_gap(event, record.time)
        elif isinstance(event, Reads) and concerns == interval:
            reads = [Read(self._window.absolute(path), record.root, sha, "unavailable") for path, sha in event.files]
        if not steps and not reads:
            return
        if concerns == interval:
            self.first_own = min(record.time, self.first_own or record.time)
        else:
            # A row names no actor, and the authority is this interval's alone. Only a gap can tell others' apart.
            self.blind_spots.add_paths(step.path for step in steps)
            self.first_foreign = min(record.time, self.first_foreign or record.time)
        self.reads += reads
        self.writes += (Write(*step, in_scope=True) for step in steps)
        self._least_bytes += sum(_ROW_BYTES + len(row.path) for row in reads or steps)
        _check_size(self._window, self._least_bytes)


def effect_statement(window: Window, signing_key: str, now: str) -> bytes:
    """The canonical bytes for the key with the id `signing_key` to sign."""
    commitment, seal, launch = window.commitment, window.seal, window.commitment.authority.launch
    rows = _Rows(window)
    # The format wants the commitment in an earlier second than the opening, and that in an earlier one than the seal.
    opened, sealed = tick_after(commitment.time), tick_before(seal.time)
    hindrance = _why_not_prior(window, signing_key, opened, rows.first_own)
    if hindrance:
        if commitment.confinement:
            raise _no_statement(window, hindrance)
        # A peer's statement can do without the commitment, and then opens with it.
        opened = tick_before(commitment.time)
        if opened >= sealed:
            raise _no_statement(window, _TOO_BRIEF)
    if now < sealed:
        raise _no_statement(window, f"the broker's clock stands before the seal's time, {seal.time}")

    observation = Observation(
        vantage=window.vantage,
        origin="first-hand",
        coverage=rows.blind_spots.coverage(opened, sealed),
        observed_signers=[],
        prior_commitment=UNSET if hindrance else _prior_commitment(window),
    )
    tier = tier_of(observation, [window.scope])
    if tier == "authoritative" and not (rows.reads or rows.writes):
        raise _no_statement(window, "nothing was read or written, and the format cannot say so of a confined agent")
    further_limits = {
        _WHICH_BYTES: rows.reads,
        _WHO: rows.first_foreign,
        _WHEN: rows.first_foreign and rows.first_foreign < opened,
        _OTHER_WORKSPACES: commitment.run,
    }
    effect = Effect(
        interval_id=commitment.interval,
        tier=tier,
        mutation="observed" if rows.writes else "none",
        hash_algorithm="sha256",
        interval=Interval(
            commitment.before_root, seal.after_root, "recorded-parent", in_seconds(opened), in_seconds(sealed)
        ),
        path_scope=[window.scope],
        authority_digest=commitment.authority.digest,
        observation=observation,
        reads=rows.reads,
        writes=rows.writes,
        # A dual value needs the agent's own report of a fact, and no record holds one.
        dual_values=[],
        does_not_assert=[*window.limits, *(limit for limit, applies in further_limits.items() if applies)],
        issued_at=in_seconds(now),
        code_digest=Join(launch.executable) if launch else UNSET,
    )
    subject = Subject({"sha256": seal.after_root}, commitment.interval)
    payload = encode(Statement(STATEMENT_TYPE, [subject], PREDICATE_TYPE, effect))
    _check_size(window, len(payload))
    return payload


def _why_not_prior(window: Window, signing_key: str, opened: str, first_own: str | None) -> str | None:
    """Why the statement cannot carry the commitment, if so."""
    if window.committing_key != signing_key:
        return (
            f"its commitment is signed by key {window.committing_key}, which was rotated away since, "
            "and the format needs one key for commitment and statement"
        )
    if (first_own and first_own < opened) or tick_before(window.seal.time) <= opened:
        return (
            "the format counts whole seconds, and needs one to begin between the commitment and the first read or "
            "write, and another before the seal. `run --attest` waits for both"
        )
    return None


def _prior_commitment(window: Window) -> PriorCommitment:
    made = window.commitment
    signed = prior_commitment_bytes(made.authority, made.before_root, made.interval, made.nonce)
    return PriorCommitment(
        in_seconds(made.time), made.nonce, sha256(signed).hexdigest(), window.committing_key, made.prior_signature
    )


def _check_size(window: Window, size: int) -> None:
    if size > MAX_STATEMENT_BYTES:
        raise _no_statement(window, f"it would be over the limit of {MAX_STATEMENT_BYTES >> 20} MiB")


def _no_statement(window: Window, why: str) -> Refused:
    commitment = window.commitment
    others = "bundle or audit-record" if coverage_of(commitment, window.seal.tally).decisions else "bundle"
    advice = f"It can be exported as --format {others}"
    return Refused(f"interval {commitment.interval} has no Observed Effect statement: {why}. {advice}")
