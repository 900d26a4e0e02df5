"""Key rotation: the old key and the new one both sign that the log passes from one to the other."""

from collections.abc import Sequence
from itertools import pairwise

from journal.canonical import domain, encode
from journal.errors import BadEvidence
from journal.log.heads import Handover, Succession, Trust, unhex
from journal.signatures import Signer, is_signed_by, key_id


def _signed_bytes(succession: Succession) -> bytes:
    return domain("handover") + encode(succession)


def sign_handover(old: Signer, new: Signer, origin: str, index: int) -> Handover:
    body = Succession(origin, index, old.public.hex(), new.public.hex())
    return Handover(body, *(signer.sign_bytes(_signed_bytes(body)).hex() for signer in (old, new)))


def check_handovers(handovers: Sequence[Handover], origin: str) -> list[str]:
    """The keys that they lead through, oldest first."""
    for handover in handovers:
        body = handover.body
        pairs = zip(unhex((body.old, body.new)), unhex((handover.old_signature, handover.new_signature)), strict=True)
        if body.origin != origin or not all(is_signed_by(key, _signed_bytes(body), made) for key, made in pairs):
            raise BadEvidence(f"the handover at leaf {body.index} is not signed by both of its keys for {origin}")
    for earlier, later in pairwise(handover.body for handover in handovers):
        if later.old != earlier.new or later.index <= earlier.index:
            raise BadEvidence(f"the handover at leaf {later.index} does not follow the one at leaf {earlier.index}")
    return [*(handover.body.old for handover in handovers[:1]), *(handover.body.new for handover in handovers)]


class TrustedKeys:
    """The pinned keys, and those that the handovers which a consumer holds or is `shown` join to them."""

    def __init__(self, trust: Trust, shown: tuple[Handover, ...] = ()) -> None:
        shorter, self.handovers = sorted((trust.handovers, shown), key=len)
        if self.handovers[: len(shorter)] != shorter:
            raise BadEvidence("the log has forked: it was handed over to another key than the pinned handover names")
        line = check_handovers(self.handovers, trust.origin)
        if line and set(line).isdisjoint(trust.keys):
            raise BadEvidence("none of the keys that the log was handed over between is pinned")
        self.by_id = {key_id(public): public for public in unhex((*trust.keys, *line))}

    def for_checkpoint(self, size: int) -> list[bytes]:
        """A key signs no checkpoint that covers its own handover, so a retired one vouches for nothing new."""
        retired = {handover.body.old for handover in self.handovers if handover.body.index < size}
        return [public for public in self.by_id.values() if public.hex() not in retired]
