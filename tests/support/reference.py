"""Roots and bundles worked out from docs/format.md alone, sharing no code with the product."""

import json
import os
import stat
from hashlib import sha256

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def tagged(name, data):
    return sha256(b"observer/1/" + name.encode() + b"\0" + data).digest()


def map_digest(lines, level=0):
    if len(lines) <= 16:
        return tagged("bucket", b"".join(sorted(lines)))
    parts = [[line for line in lines if line.hex()[level] == digit] for digit in "0123456789abcdef"]
    return tagged("branch", len(lines).to_bytes(8) + b"".join(map_digest(part, level + 1) for part in parts))


def line_of(name, kind, mode=0, size=0, content="", children="", target=""):
    text = f"{kind} {mode:o} {size} {content} {children} {target}"
    return tagged("name", name) + tagged("entry", text.encode())


def spelled(raw):
    text = raw.decode(errors="surrogateescape")
    return "".join(f"\0{ord(char) - 0xDC00:02x}" if 0xDC80 <= ord(char) <= 0xDCFF else char for char in text)


def root_of(folder):
    lines = []
    for entry in os.scandir(os.fsencode(folder)):
        status = entry.stat(follow_symlinks=False)
        mode = stat.S_IMODE(status.st_mode)
        if entry.is_symlink():
            lines.append(line_of(entry.name, "link", target=spelled(os.readlink(entry.path))))
        elif entry.is_dir():
            lines.append(line_of(entry.name, "folder", mode, children=root_of(entry.path)))
        elif entry.is_file():
            with open(entry.path, "rb") as file:
                lines.append(line_of(entry.name, "file", mode, status.st_size, sha256(file.read()).hexdigest()))
        else:
            lines.append(line_of(entry.name, "fifo" if stat.S_ISFIFO(status.st_mode) else "socket", mode))
    return map_digest(lines).hex()


def check_signatures_and_chain(bundle, public_hex):
    """Returns commitment, records and seal."""
    lines = bundle.splitlines()
    assert all(rfc8785.dumps(json.loads(line)) == line for line in lines)
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_hex))
    header, *signed = map(json.loads, lines[:3])
    for kind, envelope in zip((b"commitment", b"seal"), signed, strict=True):
        key.verify(
            bytes.fromhex(envelope["signature"]), b"observer/1/" + kind + b"\0" + rfc8785.dumps(envelope["body"])
        )
    commitment, seal = (envelope["body"] for envelope in signed)
    assert seal["commitment"] == tagged("commitment", rfc8785.dumps(commitment)).hex()
    prior = {
        "authorityDigest": sha256(rfc8785.dumps(commitment["authority"])).hexdigest(),
        "beforeRoot": commitment["before_root"],
        "intervalId": commitment["interval"],
        "witnessNonce": commitment["nonce"],
    }
    key.verify(bytes.fromhex(commitment["prior_signature"]), rfc8785.dumps(prior))
    records = lines[4 + header["nodes"] :][: seal["chain"]["length"] - commitment["chain"]["length"]]
    head = commitment["chain"]["hash"]
    for line in records:
        assert json.loads(line)["prev"] == head
        head = tagged("record", line).hex()
    assert head == seal["chain"]["hash"]
    return commitment, [json.loads(line) for line in records], seal
