"""Exit codes, and the one place where errors are mapped to them."""

from journal.errors import ObserverError, Refused, WrongCall

YES, REFUSED, WRONG_CALL, UNDECIDABLE = 0, 1, 2, 3
# `run` must not use a status that its agent is likely to mean.
RUN_FAILED = 125
INTERRUPTED, PIPE_CLOSED = 130, 141


def status_for(error: ObserverError, verb: str | None) -> int:
    if verb == "run":
        return RUN_FAILED
    # A harness takes 2 as an order to block.
    if verb == "hook":
        return REFUSED
    return REFUSED if isinstance(error, Refused) else WRONG_CALL if isinstance(error, WrongCall) else UNDECIDABLE
