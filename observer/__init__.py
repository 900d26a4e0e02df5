"""Observer: a file-write broker for AI agents.

from observer import Client

with Client() as client, client.open("path/to/workspace") as interval:
    interval.write("notes.txt", b"hello\\n")
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broker.protocol.operations import ABSENT as ABSENT
    from broker.protocol.replies import Result as Result
    from broker.protocol.replies import Row as Row
    from broker.protocol.replies import Summary as Summary
    from journal.errors import BadEvidence as BadEvidence
    from journal.errors import Busy as Busy
    from journal.errors import Denied as Denied
    from journal.errors import ObserverError as ObserverError
    from journal.errors import OutcomeUnknown as OutcomeUnknown
    from journal.errors import Refused as Refused
    from journal.errors import Undecidable as Undecidable
    from journal.errors import Unreachable as Unreachable
    from journal.errors import WrongCall as WrongCall
    from observer.admission.api import Gate as Gate
    from observer.admission.documents import AdmissionPolicy as AdmissionPolicy
    from observer.admission.gate import NotAdmitted as NotAdmitted
    from observer.admission.git.explaining import GitRange as GitRange
    from observer.admission.tables import Admission as Admission
    from observer.client.asynchronous import AsyncClient as AsyncClient
    from observer.client.asynchronous import AsyncInterval as AsyncInterval
    from observer.client.blocking import Client as Client
    from observer.client.blocking import Interval as Interval
    from observer.client.notes import Notes as Notes
else:
    # Every command imports this package, so nothing is loaded before it is asked for.
    _HOMES = {
        "broker.protocol.operations": ("ABSENT",),
        "broker.protocol.replies": ("Result", "Row", "Summary"),
        "journal.errors": (
            "BadEvidence",
            "Busy",
            "Denied",
            "ObserverError",
            "OutcomeUnknown",
            "Refused",
            "Undecidable",
            "Unreachable",
            "WrongCall",
        ),
        "observer.admission.api": ("Gate",),
        "observer.admission.documents": ("AdmissionPolicy",),
        "observer.admission.gate": ("NotAdmitted",),
        "observer.admission.git.explaining": ("GitRange",),
        "observer.admission.tables": ("Admission",),
        "observer.client.asynchronous": ("AsyncClient", "AsyncInterval"),
        "observer.client.blocking": ("Client", "Interval"),
        "observer.client.notes": ("Notes",),
    }
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'observer' has no attribute '{name}'")
