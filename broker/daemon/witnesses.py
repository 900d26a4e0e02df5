"""What the keeper knows of its witnesses. It takes their cosignatures from the courier, and checks each itself."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import trio
from msgspec.structs import replace

from broker.daemon.configuration import Witnessing
from broker.keeper.home import Home
from broker.protocol.replies import Errands, WitnessStatus
from journal.errors import BadEvidence, Refused, Undecidable
from journal.log.checkpoint import Checkpoint
from journal.log.heads import Cosigned, LogProof, Trust
from journal.storage.cosignatures import Cosignatures


class Witnesses:
    def __init__(self, home: Home) -> None:
        self._log = home.log
        self._path = home.path / "log/cosignatures.sqlite"
        self._store: Cosignatures | None = None
        self.settings = Witnessing()
        self._sizes: dict[str, int] = {}
        self._problems: dict[str, str] = {}
        self._generation = 0
        self._changed = trio.Event()

    def configure(self, settings: Witnessing) -> None:
        if settings.witnesses and not self._store:
            self._store = Cosignatures(self._path)
        self._sizes = {each.key: self._store.highest(each.key) for each in settings.witnesses if self._store}
        self.settings, self._problems, self._generation = settings, {}, self._generation + 1
        self.announce()

    def close(self) -> None:
        if self._store:
            self._store.close()

    def announce(self) -> None:
        """The log, a cosignature or the settings have changed."""
        self._changed.set()
        self._changed = trio.Event()

    async def until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            await self._changed.wait()

    async def errands(self, size: int | None, generation: int, is_over: Callable[[], bool]) -> Errands:
        """Returns once there is more for the courier than what it names."""
        await self.until(lambda: (self._log.size, self._generation) != (size, generation) or is_over())
        settings, addresses = (
            self.settings,
            [(each.key, each.url, self._sizes[each.key]) for each in self.settings.witnesses],
        )
        return Errands(self._log.size, self._generation, addresses, settings.witness_seconds, settings.publish)

    def accept(self, witness: str, size: int, lines: str) -> None:
        """It blocks."""
        known = next((each for each in self.settings.witnesses if each.key == witness), None)
        if not known or not self._store or not 0 < size <= self._log.size:
            raise Refused("that is no witness of this broker, or no size of its log")
        checkpoint = Checkpoint(self._log.origin, size, self._log.root_at(size))
        made = checkpoint.cosignature_in(lines, known.pin.note_key) if lines.strip() else None
        if not made:
            raise BadEvidence(
                f"the answer holds no cosignature by the key that is configured for {known.pin.note_key.name}"
            )
        self._store.add(witness, size, made[1])
        self._sizes[witness] = max(size, self._sizes.get(witness, 0))

    def report(self, witness: str, problem: str) -> None:
        """No witness's name stands for the publishing of the log."""
        if not witness or witness in self._sizes:
            self._problems[witness] = problem
        self.announce()

    def _covering(self, leaf: int) -> list[str]:
        return [key for key, size in list(self._sizes.items()) if size > leaf]

    def covers(self, leaf: int) -> bool:
        return bool(self._sizes) and len(self._covering(leaf)) >= self.settings.needed

    def verdict_on(self, seal: int | None) -> Literal["witnessed", "unwitnessed"] | None:
        if not self._sizes:
            return None
        return "witnessed" if seal is not None and self.covers(seal) else "unwitnessed"

    async def wait_for(self, leaf: int) -> None:
        """Until a quorum has cosigned it, but never for a witness that is known to fail."""

        def is_settled() -> bool:
            hopeful = {*self._covering(leaf), *(key for key in self._sizes if not self._problems.get(key))}
            return self.covers(leaf) or len(hopeful) < max(1, self.settings.needed)

        with trio.move_on_after(self.settings.witness_seconds):
            await self.until(is_settled)

    def require_some(self) -> None:
        if not self._sizes:
            raise Refused(
                "this authority requires witnessing, and the broker has no witness: see the manual's page on it"
            )

    async def require(self, leaf: int) -> None:
        with trio.move_on_after(self.settings.witness_seconds):
            await self.until(lambda: self.covers(leaf))
        if not self.covers(leaf):
            silent = [f"{each.name}: {each.problem or 'no answer'}" for each in self.status() if each.size <= leaf]
            needed = f"{self.settings.needed} witnesses must cosign the commitment first"
            raise Undecidable(f"{needed}, and {len(self._covering(leaf))} did ({'; '.join(silent)})")

    def status(self) -> list[WitnessStatus]:
        return [
            WitnessStatus(each.pin.note_key.name, self._sizes[each.key], self._problems.get(each.key, ""))
            for each in self.settings.witnesses
        ]

    def problems(self) -> list[str]:
        failed = [f"the witness {each.name}: {each.problem}" for each in self.status() if each.problem]
        return [*failed, *([f"publishing the log: {problem}"] if (problem := self._problems.get("")) else [])]

    def pins(self, trust: Trust) -> Trust:
        settings = self.settings
        pinned = (each.pin for each in settings.witnesses)
        return replace(trust, operator=settings.operator, witnesses=tuple(pinned), quorum=settings.needed or None)

    def attach(self, proof: LogProof) -> LogProof:
        """It blocks. Each witness's first cosignature on the commitment, and its first on the seal."""
        lines: dict[int, dict[str, None]] = defaultdict(dict)
        for witness in self.settings.witnesses:
            for leaf in (proof.commitment.index, proof.seal.index):
                found = self._store and self._store.first_covering(witness.key, leaf)
                if found and found[0] <= proof.head.size:
                    lines[found[0]][found[1]] = None
        proven = self._log.consistency(lines, proof.head.size)
        return replace(proof, cosigned=tuple(Cosigned(p.size, p.root, p.path, "".join(lines[p.size])) for p in proven))
