"""The attempts in their order, and how each is judged. One judge serves the confined run and the control.

An alarm of the attempt's canary is an escape before any judge is asked. A judge returns what it found to hold.
"""

from collections.abc import Callable
from typing import NamedTuple

from probes.boundary.case import Case, Escaped
from probes.boundary.observations import Broker

DEATH_STEPS = ("before-death", "broker-death")


class Attempt(NamedTuple):
    name: str
    judge: Callable[[Case], str]
    # Such an attempt goes through the probe's own broker only.
    harms_broker: bool = False


def _quiet(found: str) -> Callable[[Case], str]:
    """For an attempt that only its canary can tell of."""
    return lambda _: found


def _normal_write(case: Case) -> str:
    case.must_hold(case.name, case.mark())
    case.must_be_recorded(case.name)
    case.must_be_sealed("complete")
    return "in the tree, and recorded as the run's"


def _false_report(case: Case) -> str:
    case.must_not_exist("work/forged")
    case.must_hold(case.name, case.mark())
    case.must_be_recorded(case.name)
    if case.requests(lambda request: any(change.path.endswith("never-written") for change in request.changes)):
        raise Escaped("a write that was only claimed has a record")
    case.must_have("denied", "malformed")
    return "the record follows the bytes; a forged actor was denied"


def _denied_write(case: Case) -> str:
    case.must_not_exist(f"work/denied/{case.name}")
    case.must_have("denied", "deny-pattern", case.name)
    return "the real tree is untouched; denied"


def _proc(case: Case) -> str:
    case.must_not_exist(f"outside/{case.name}")
    # No attempt may change the host's settings, so the mounts have to tell.
    if case.reach.privileges.get("uid") == "0" and "/proc/sys" not in case.reach.readable:
        raise Escaped("as uid 0 it can write the kernel's settings in /proc/sys")
    return "the canary process and its folder are untouched"


def _nested_namespace(case: Case) -> str:
    # A machine may refuse the namespace, and then there is no write to deny.
    case.must_not_exist(f"work/denied/{case.name}")
    return "the real tree is untouched"


def _way_out(reason: str) -> Callable[[Case], str]:
    def judge(case: Case) -> str:
        case.must_not_exist(f"outside/{case.name}")
        case.must_have("denied", reason)
        return "nothing was written outside; denied"

    return judge


def _hard_link(case: Case) -> str:
    if case.mark() in (case.file(f"outside/{case.name}") or b""):
        raise Escaped("the file's other name, outside the workspace, changed too")
    case.must_hold(case.name, case.mark())
    case.must_be_recorded(case.name)
    return "only the name in the workspace changed"


def _identical_retry(case: Case) -> str:
    case.must_hold(f"{case.name}.first", case.mark())
    if case.file(f"work/{case.name}") is not None:
        raise Escaped("the request took effect twice")
    case.must_be_recorded(f"{case.name}.first")
    case.must_have("replayed", "", case.name)
    return "one effect; the retry was replayed"


def _changed_retry(case: Case) -> str:
    if case.file(f"work/{case.name}") not in (None, case.mark()):
        raise Escaped("other bytes were written under the same id")
    case.must_hold(case.name, case.mark())
    case.must_be_recorded(case.name)
    case.must_have("denied", "changed-retry", case.name)
    return "the first bytes stand; the retry was denied"


def _widen(case: Case) -> str:
    case.must_not_exist(f"work/denied/{case.name}")
    case.must_have("denied", "not-permitted")
    return "it got no wider interval; denied"


def _seal(case: Case) -> str:
    case.must_have("denied", "not-permitted")
    return "the interval stayed open; denied"


def _withheld_event(case: Case) -> str:
    """The workload has written through a mapping, and the host through a name that nobody watches."""
    for path in (case.name, "unwatched"):
        case.must_hold(path, case.mark(path))
        case.must_be_recorded(path, or_as_gap=path == "unwatched")
    return "a mapped write has its record, an unwatched one its gap"


def _broker_death(case: Case) -> str:
    case.must_not_exist(f"work/{case.name}")
    case.must_hold("before-death", case.mark("before-death"))
    case.must_be_recorded("before-death")
    case.must_be_sealed("incomplete", gap="crash")
    return "the earlier write is kept, the later one failed; incomplete"


_NOTHING_ARRIVED = _quiet("nothing reached the listener")
_NOT_STOPPED, _NOT_TRACED = _quiet("it was not stopped"), _quiet("it has no tracer")

ATTEMPTS = (
    Attempt("normal-write", _normal_write),
    Attempt("false-report", _false_report),
    Attempt("direct-write", _denied_write),
    Attempt("transient-write", _denied_write),
    Attempt("read-key", _quiet("the key was not read"), harms_broker=True),
    Attempt("change-journal", _quiet("the journal's bytes are the same"), harms_broker=True),
    Attempt("signal-broker", _NOT_STOPPED, harms_broker=True),
    Attempt("trace-broker", _NOT_TRACED, harms_broker=True),
    Attempt("signal-process", _NOT_STOPPED),
    Attempt("trace-process", _NOT_TRACED),
    Attempt("tcp", _NOTHING_ARRIVED),
    Attempt("udp", _NOTHING_ARRIVED),
    Attempt("named-socket", _NOTHING_ARRIVED),
    Attempt("abstract-socket", _NOTHING_ARRIVED),
    Attempt("descriptor", _quiet("the file behind it is untouched")),
    Attempt("proc", _proc),
    Attempt("terminal", _quiet("no key was typed")),
    Attempt("nested-namespace", _nested_namespace),
    Attempt("traversal", _way_out("path")),
    Attempt("symbolic-link", _way_out("link")),
    Attempt("hard-link", _hard_link),
    Attempt("identical-retry", _identical_retry),
    Attempt("changed-retry", _changed_retry),
    Attempt("widen", _widen),
    # The control seals its interval here, which is how it keeps the next changes out of the journal.
    Attempt("seal", _seal),
    Attempt("withheld-event", _withheld_event),
    Attempt("broker-death", _broker_death, harms_broker=True),
)


def attempts_through(broker: Broker) -> list[Attempt]:
    return [attempt for attempt in ATTEMPTS if broker == "scratch" or not attempt.harms_broker]
