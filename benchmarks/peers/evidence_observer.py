"""`evidence_observer.py TREE STATE WRITES`: that many 4 KiB writes through agent-evidence-observer.

For each line on standard input it then prints the seconds that one `write` or one write's share of `verify` takes.
"""

import os
import sys
import time
from pathlib import Path

from probity_observer.broker import Broker
from probity_observer.crypto import SigningKey
from probity_observer.history import Witness
from probity_observer.verify import verify_packet

tree, state, writes = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
state.mkdir()
key, witness_key, history = SigningKey.generate(), SigningKey.generate(), state / "history.jsonl"
authority = {"intervalId": "measured", "scope": "/work", "operation": "write-file"}
broker = Broker(tree, history, authority, key, Witness(state / "witness.json", witness_key))
broker.begin()


def write() -> None:
    broker.write(os.urandom(8).hex(), "/work/bench.bin", os.urandom(16) * 256)


for _ in range(writes):
    write()
packet = broker.seal() if writes else None
print(flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    if packet:
        verify_packet(packet, history, key.public_hex, witness_key.public_hex)
    else:
        write()
    print((time.perf_counter() - start) / (writes or 1), flush=True)
