"""`observer verify`, for chains of Agent Receipts."""

from argparse import Namespace
from collections.abc import Iterator

from journal.errors import WrongCall
from journal.receipts.chains import Chain, verify_chains
from journal.signatures import key_id
from observer.cli.documents import documents_in
from observer.cli.output import listed, plural
from observer.cli.statements import Finding, report_on_signed


def verify_receipts(arguments: Namespace, lines: Iterator[bytes]) -> int:
    if arguments.blob or arguments.proof:
        raise WrongCall("--blob and --proof do not go with receipts")
    return report_on_signed(
        arguments, lambda keys: _finding(verify_chains(documents_in(arguments.bundle, lines), keys))
    )


def _finding(chains: list[Chain]) -> Finding:
    count, delegates = sum(chain.length for chain in chains), sum(bool(chain.delegation) for chain in chains)
    gaps = sum(chain.gaps for chain in chains)
    foreign = [chain.id for chain in chains if not chain.is_observers]
    verified = [
        f"chain {chain.id} of {chain.name or chain.issuer}: {plural(chain.length, 'receipt')}, "
        f"unbroken from the first to the terminal one ({chain.outcomes['failure']} failed)"
        for chain in chains
    ]
    verified += [f"the link of {plural(delegates, 'delegate')} to a parent's receipt"] if delegates else []
    unchecked = {
        "that the hashes are those of any file: only a bundle lets changes be redone": True,
        "when a proof was made, and whom a foreign one names: the format does not sign that": True,
        "that no other chain was signed under the same id: receipts are in no log": True,
        f"that no delegate's chain is left out below {listed(foreign)}: their receipts name none": foreign,
        "grants, timestamp tokens, and the receipts that reversals name": True,
    }
    return Finding(
        f"{plural(count, 'receipt')} in {plural(len(chains), 'chain')}",
        {"format": "receipts", "receipts": count, "chains": list(map(_facts, chains))},
        {key_id(chain.first_key) for chain in chains},
        verified,
        [line for line, applies in unchecked.items() if applies],
        [f"that nothing else happened: the receipts tell of {plural(gaps, 'gap')}"] if gaps else [],
        [f"chain {chain.id} ends as interrupted" for chain in chains if chain.status == "interrupted"],
    )


def _facts(chain: Chain) -> dict[str, object]:
    return {
        "id": chain.id,
        "issuer": chain.issuer,
        "name": chain.name,
        "principal": chain.principal,
        "parent": chain.delegation.parent_chain_id if chain.delegation else None,
        "status": chain.status,
        "length": chain.length,
        "final_hash": chain.final_hash,
        "outcomes": dict(chain.outcomes),
        "gaps": chain.gaps,
    }
