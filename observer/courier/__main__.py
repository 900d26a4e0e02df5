"""`python -m observer.courier SOCKET`. It ends with its broker."""

import os
import sys
from contextlib import suppress

import trio

from broker import process
from journal.errors import ObserverError, Unreachable
from observer.courier.rounds import Courier

process.prepare()
os.umask(0o022)
try:
    with suppress(KeyboardInterrupt):
        trio.run(Courier(sys.argv[1]).run)
except* Unreachable:
    pass
except* ObserverError as errors:
    sys.exit(str(errors.exceptions[0]))
