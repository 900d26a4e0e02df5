"""The verifier refuses a changed bundle, and only ever with `BadEvidence`."""

from pathlib import Path

import msgspec

from journal.errors import BadEvidence
from journal.log.heads import Trust
from journal.verify import verify

_VECTORS = Path(__file__).parents[1] / "tests" / "vectors"
_FROZEN = (_VECTORS / "bundle-v1.jsonl").read_bytes()
_TRUST = msgspec.json.decode((_VECTORS / "trust-v1.json").read_bytes(), type=Trust)
_GENUINE = verify(_FROZEN.splitlines(), _TRUST)


def seeds():
    return [_FROZEN]


def check(data):
    try:
        verified = verify(data.splitlines(keepends=True), _TRUST)
    except BadEvidence:
        return
    assert (verified.commitment, verified.seal) == (_GENUINE.commitment, _GENUINE.seal)
    assert _records(data) == _records(_FROZEN)


def _records(bundle):
    return [line for line in bundle.splitlines() if line.startswith(b'{"actor"')]
