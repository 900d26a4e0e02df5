"""The private broker that a user's first command starts: `python -m broker.embedded HOME`.

The first process exits with 0 once the broker is serving, or with the reason why it is not.
"""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from broker.protocol.address import SOCKET_NAME
from journal.errors import ObserverError

_READY = b"\0"
_MAX_LOG_BYTES = 8 << 20


def main(home: Path) -> None:
    report, reporting = os.pipe()
    if os.fork():
        os.close(reporting)
        outcome = os.read(report, 1 << 16)
        sys.exit(0 if outcome == _READY else outcome.decode() or f"it failed at its start; see {home}/broker.log")
    os.close(report)
    os.setsid()
    os.chdir("/")
    # A command waits for this. Loading makes no garbage, and structlog would load rich, which a JSON log never uses.
    gc.disable()
    sys.modules["rich"] = None  # type: ignore[assignment]
    from broker.daemon.server import Settings, serve

    gc.freeze()
    gc.enable()
    log = home / "broker.log"
    if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
        log.replace(home / "broker.log.1")
    sink = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(sink, 1)
    os.dup2(sink, 2)

    def on_ready() -> None:
        # Whoever started the broker may have been interrupted meanwhile.
        with suppress(BrokenPipeError):
            os.write(reporting, _READY)

    try:
        idle_seconds = float(os.environ.get("OBSERVER_IDLE_SECONDS") or 300)
        serve(Settings(home, home / SOCKET_NAME, idle_seconds=idle_seconds), on_ready)
    except (ObserverError, OSError, ValueError) as error:
        os.write(reporting, str(error).encode(errors="backslashreplace"))
        raise


if __name__ == "__main__":
    main(Path(sys.argv[1]))
