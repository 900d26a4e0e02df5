"""What a consumer knows about its store from elsewhere, by which it notices the wrong one or an older copy."""

import re
from typing import NamedTuple

from journal.errors import BadEvidence, Undecidable, WrongCall
from journal.log.handover import TrustedKeys
from journal.log.heads import Trust
from observer.admission.tables import Transaction


class Expectations(NamedTuple):
    # The keys that the store must pin. Its head is the broker's, which is ahead of any store, and so tells nothing.
    trust: Trust | None = None
    # Of an admission that the store must hold.
    pin: str | None = None

    def check(self, transaction: Transaction) -> Trust:
        """Returns the store's pins."""
        pins = transaction.trust()
        if self.trust and not _pin_the_same_keys(self.trust, pins):
            raise WrongCall(
                f"the store pins the keys of {pins.origin}, and the trust file those of {self.trust.origin}"
            )
        if self.pin is not None:
            _check_pin(self.pin.lstrip("\ufeff").strip(), transaction)
        return pins


def _pin_the_same_keys(one: Trust, other: Trust) -> bool:
    try:
        keys = [TrustedKeys(first, second.handovers).by_id for first, second in ((one, other), (other, one))]
    except BadEvidence:
        return False
    return one.origin == other.origin and keys[0] == keys[1]


def _check_pin(pin: str, transaction: Transaction) -> None:
    match = re.fullmatch(r"([0-9]{1,15})-[0-9a-f]{32}", pin)
    if match is None:
        raise WrongCall(f"'{pin}' is no pin: `observer admit --list` shows each admission's")
    held = transaction.numbered(int(match[1]))
    if held is None or held.pin != pin:
        actual = f"has {held.pin} in its place" if held else f"ends at number {transaction.last_number()}"
        raise Undecidable(
            f"the store should hold the admission {pin}, but {actual}: "
            "it is another store, or was restored from an older copy and would admit intervals again"
        )
