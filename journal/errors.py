"""Errors, sorted by who must act."""

from typing import ClassVar


class ObserverError(Exception):
    """A failure with a message for a person. `kind` is its name on the wire."""

    kind: ClassVar[str] = "bug"


class WrongCall(ObserverError):
    """The call makes no sense as given: the caller must change it."""

    kind = "wrong-call"


class Refused(ObserverError):
    """The call was understood, and the answer is no. Nothing changed."""

    kind = "refused"


class Denied(Refused):
    """A request for changes was refused. `record` is the number of the record that says so."""

    kind = "denied"

    def __init__(self, reason: str, message: str, record: int | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.record = record


class Exposed(Refused):
    """A sandbox can see `paths`, which must be covered before an agent starts in it."""

    kind = "exposed"

    def __init__(self, message: str, paths: tuple[str, ...]) -> None:
        super().__init__(message)
        self.paths = paths


class BadEvidence(Refused):
    """Evidence is malformed, forged or inconsistent."""

    kind = "bad-evidence"


class Damaged(Refused):
    """Stored state is missing or corrupt: its owner must restore it."""

    kind = "damaged"


class Busy(ObserverError):
    """Nothing changed, and the same call can succeed later."""

    kind = "busy"


class Unreachable(ObserverError):
    """No broker answers."""

    kind = "unreachable"


class OutcomeUnknown(ObserverError):
    """The request may have taken effect. An identical retry under the same id tells."""

    kind = "outcome-unknown"


class Undecidable(ObserverError):
    """The evidence at hand supports neither a yes nor a no."""

    kind = "undecidable"
