"""obsigna as the judge of our receipts, and as the maker of foreign ones."""

import json
from collections import defaultdict

import obsigna
from jsonschema import Draft202012Validator
from obsigna.receipt.create import ActionInput, CreateReceiptInput
from obsigna.receipt.signing import verify_raw
from obsigna.receipt.types import AgentReceipt, Chain, Issuer, Outcome, Principal


def strictly_valid(data, pem, vectors):
    """The subjects of each chain, each with its receipt's `id`, once the schema and obsigna accept them."""
    schema = Draft202012Validator(json.loads((vectors / "agent-receipts/agent-receipt.schema.json").read_text()))
    chains = defaultdict(list)
    for line in data.splitlines():
        schema.validate(receipt := json.loads(line))
        assert receipt["version"] == "0.5.0"
        assert verify_raw(line, pem)
        chains[receipt["credentialSubject"]["chain"]["chain_id"]].append(receipt)
    assert chains
    for chain in chains.values():
        length = chain[-1]["credentialSubject"]["chain"]["sequence"]
        models = list(map(AgentReceipt.model_validate, chain))
        result = obsigna.verify_chain(models, pem, require_terminal=True, expected_length=length)
        assert result.valid, result
    return [[each["credentialSubject"] | {"id": each["id"]} for each in chain] for chain in chains.values()]


def holding(secret, *paths):
    return [path for path in paths if path.is_file() and secret.encode() in path.read_bytes()]


def of_type(chain, kind):
    return [each for each in chain if each["action"]["type"] == kind]


def resource(subject):
    return subject["action"]["target"]["resource"]


def foreign_chain(keys, name="chain", length=3, *, issuer=None, principal="did:user:a", action=None, **first):
    """Signed by obsigna. `keys` is one pair, and `first` goes into the first receipt."""
    receipts = []
    for number in range(1, length + 1):
        receipts.append(
            signed_after(
                receipts,
                keys,
                name,
                issuer=issuer,
                principal=principal,
                action=action,
                terminal=number == length,
                **(first if number == 1 else {}),
            )
        )
    return receipts


def signed_after(before, keys, name, *, issuer=None, principal="did:user:a", action=None, rotation=None, **more):
    previous = obsigna.hash_receipt(before[-1]) if before else None
    unsigned = obsigna.create_receipt(
        CreateReceiptInput(
            issuer=issuer or Issuer(id=f"did:agent:{name}"),
            principal=Principal(id=principal),
            action=ActionInput(type="filesystem.file.read", risk_level="low", **(action or {})),
            outcome=Outcome(status="success"),
            chain=Chain(sequence=len(before) + 1, previous_receipt_hash=previous, chain_id=name),
            **more,
        )
    )
    unsigned.credentialSubject.key_rotation = rotation
    return obsigna.sign_receipt(unsigned, keys.private_key, f"did:agent:{name}#key-1")


def as_lines(receipts):
    """As obsigna sends and spools them: with a null for each member that is not set."""
    return "".join(each.model_dump_json(by_alias=True) + "\n" for each in receipts)
