"""`observer witness`, and what the broker hands out of its log: `proof` and `publish`."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from broker.protocol.address import state_home
from broker.protocol.requests import Prove
from journal.canonical import in_seconds
from journal.errors import Refused, WrongCall
from journal.files import read_json
from journal.log.handover import TrustedKeys
from journal.log.heads import HeadProof, Trust
from journal.log.notes import PLAIN, NoteKey
from observer.cli import output
from observer.client.blocking import Client
from observer.client.core import Call
from observer.witness.state import State


def proof(arguments: Namespace) -> None:
    with Client() as client:
        output.print_json(client.perform(Call(Prove(tuple(arguments.sizes)), HeadProof)))


def publish(arguments: Namespace) -> None:
    from observer.courier import publishing

    with Client() as client:
        size = publishing.publish(client, Path(arguments.target))
    output.report(arguments.json, {"size": size}, f"published the log at size {size} in {arguments.target}")


def witness(arguments: Namespace) -> None:
    if bool(arguments.log) != (arguments.action == "add"):
        raise WrongCall("`witness add`, and no other action, takes a trust file or a log's verifier key")
    if arguments.action == "install":
        from observer.cli.operating import install_units

        install_units(arguments, "witness")
        return
    os.umask(0o077)
    state = State(Path(arguments.home or os.path.join(state_home(), "observer-witness")), arguments.name)
    actions: dict[str, Callable[[State, Namespace], None]] = {
        "serve": _serve,
        "key": lambda *_: output.report(arguments.json, {"key": str(state.key)}, str(state.key)),
        "add": _add,
        "logs": _logs,
        "refusals": _refusals,
    }
    actions[arguments.action](state, arguments)


def _serve(state: State, arguments: Namespace) -> None:
    import trio

    from broker import process
    from observer.witness.service import Service

    host, _, port = arguments.listen.rpartition(":")
    if not host or not port.isascii() or not port.isdecimal() or int(port) > 65535:
        raise WrongCall(f"--listen {arguments.listen}: write HOST:PORT")
    process.prepare()
    trio.run(Service(state).run, host.strip("[]"), int(port))


def _add(state: State, arguments: Namespace) -> None:
    with state.transaction() as transaction:
        if "+" in arguments.log and not os.path.exists(arguments.log):
            try:
                keys = [NoteKey.parse(arguments.log, PLAIN)]
            except ValueError as error:
                raise WrongCall(str(error)) from None
        else:
            trust = read_json(arguments.log, Trust, "trust file")
            trusted = TrustedKeys(trust)
            keys = [NoteKey(trust.origin, PLAIN, public) for public in trusted.for_checkpoint(2**63)]
            held = {key.public for log in transaction.logs(trust.origin) for key in log.keys}
            if not held <= set(trusted.by_id.values()):
                raise Refused(f"no handover in {arguments.log} leads from the key that this witness knows for its log")
        transaction.trust_keys(keys[0].name, keys)
    told = {"origin": keys[0].name, "keys": list(map(str, keys)), "witness": str(state.key)}
    output.report(arguments.json, told, f"{state.key} now witnesses {keys[0].name}")


def _logs(state: State, arguments: Namespace) -> None:
    with state.transaction() as transaction:
        logs = transaction.logs()
    told = [{"origin": log.origin, "size": log.size, "root": log.root.hex(), "checkpoint": log.note} for log in logs]
    output.report(arguments.json, told, *(f"{log.origin}  size {log.size}  {log.root.hex()}" for log in logs))


def _refusals(state: State, arguments: Namespace) -> None:
    with state.transaction() as transaction:
        refusals = transaction.refusals()
    lines = (
        f"{in_seconds(each.time)}  {each.status}  {each.reason:<21} {each.repeats}x  {each.origin}" for each in refusals
    )
    output.report(arguments.json, refusals, *lines)
