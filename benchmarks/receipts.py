"""Receipts: the commands `export` and `verify`, beside obsigna parsing and then signing or verifying the same ones."""

import json
from functools import partial
from pathlib import Path

import obsigna
from obsigna.receipt.types import AgentReceipt, UnsignedAgentReceipt

from benchmarks.harness import fresh_broker, interleaved, observer, peak_megabytes, ratio, row, spread, table
from benchmarks.writes import many
from observer import Client


def _sign_all(file: Path, private_pem: str) -> None:
    with file.open("rb") as lines:
        for line in lines:
            receipt = obsigna.sign_receipt(UnsignedAgentReceipt.model_validate_json(line), private_pem, "did:bench#1")
            obsigna.hash_receipt(receipt)


def _verify_all(file: Path, public_pem: str) -> None:
    with file.open("rb") as lines:
        result = obsigna.verify_chain(
            [*map(AgentReceipt.model_validate_json, lines)], public_pem, require_terminal=True
        )
    assert result.valid, result.error


def _write(workspace: Path, writes: int) -> None:
    with Client() as client, client.open(workspace) as interval:
        many(lambda name, data: interval.write(f"bench/{name}", data), writes)


def receipts(scratch: Path, sizes: tuple[int, ...] = (10_000, 100_000), rounds: int = 3) -> None:
    timed = ("`export`, s", "obsigna signs, s", "Ratio", "`verify`, s", "obsigna verifies, s", "Ratio")
    table("Receipts", *timed, "File, MB", "Broker's peak grows, MB")
    file, key = scratch / "receipts.jsonl", scratch / "key.pem"
    for writes in sizes:
        (workspace := scratch / f"receipts-{writes}").mkdir()
        run = partial(observer, cwd=workspace)
        with fresh_broker(scratch) as broker:
            key.write_bytes(run("key"))
            _write(workspace, writes)
            peak, verify = peak_megabytes(broker), partial(run, "verify", file, "--key", key, "--json")
            times = interleaved(
                rounds,
                partial(run, "export", "--format", "receipts", "-o", file),
                partial(_sign_all, file, obsigna.generate_key_pair().private_key),
                verify,
                partial(_verify_all, file, key.read_text()),
            )
            pairs = (times[:2], times[2:])
            cells = (
                cell for ours, theirs in pairs for cell in (spread(ours, 1), spread(theirs, 1), ratio(ours, theirs))
            )
            grown, count = round(peak_megabytes(broker) - peak), json.loads(verify())["receipts"]
            row(f"{count:,}", *cells, round(file.stat().st_size / 1e6, 1), grown)
