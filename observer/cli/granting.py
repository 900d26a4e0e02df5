"""`observer grant`."""

import hashlib
import os
import pwd
import sys
from argparse import ArgumentTypeError, Namespace

import msgspec

from broker.protocol.mandating import Issue, ListGrants, Revoke
from journal import clock
from journal.canonical import SHORT_ID, in_seconds
from journal.errors import WrongCall
from journal.files import read_json
from journal.grants import Exact, Grant, SignedGrant
from journal.mandates import Account
from journal.paths import below
from observer.cli import options, output, values
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute, spelled

_DEFAULT_SECONDS = 8 * 3600
_TERMS = ("within", "operations", "lifetime", "not_before", "max_file_bytes", "max_bytes", "exact", "output")


def grant(arguments: Namespace) -> None:
    workspace, principal = absolute(options.workspace_of(arguments)), _uid(arguments.principal)
    has_terms = arguments.single_use or any(getattr(arguments, term) is not None for term in _TERMS)
    if (arguments.list or arguments.revoke is not None) and has_terms:
        raise WrongCall("a grant cannot be changed, so --list and --revoke take no terms")
    with Client() as client:
        if arguments.list:
            accounts = client.perform(Call(ListGrants(workspace, principal), list[Account]))
            output.report(arguments.json, accounts, *map(_line, accounts))
        elif arguments.revoke is not None:
            account = client.perform(Call(_revocation(arguments.revoke, workspace, principal), Account))
            output.report(arguments.json, account, f"revoked grant {account.grant.id[:SHORT_ID]}")
        else:
            options.require_folder(arguments)
            request, target = _request(arguments, workspace, principal), output.OutputFile(arguments.output or "-")
            signed = client.perform(Call(request, SignedGrant))
            with target.writing() as file:
                file.write(msgspec.json.format(msgspec.json.encode(signed)) + b"\n")
            if arguments.json and arguments.output not in (None, "-"):
                output.print_json(signed)
            elif not arguments.json:
                output.say(f"granted {signed.grant.id[:SHORT_ID]}: {_terms(signed.grant)}", sys.stderr)


def _uid(user: str | None) -> int | None:
    try:
        return None if user is None else int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise WrongCall(f"there is no user '{user}'") from None


def _revocation(named: str, workspace: str, principal: int | None) -> Revoke:
    if not os.path.isfile(named):
        return Revoke(workspace, named[:64], principal)
    terms = read_json(named, SignedGrant, "grant").grant
    return Revoke(terms.workspace, terms.id, terms.principal)


def _request(arguments: Namespace, workspace: str, principal: int | None) -> Issue:
    def inside(typed: str) -> str:
        if (path := below(workspace, spelled(options.from_folder(arguments, typed)))) is None:
            raise WrongCall(f"{typed} is not in the workspace {workspace}: -C names another")
        if set("*?[") & set(typed) and not os.path.lexists(options.from_folder(arguments, typed)):
            raise WrongCall(f"a grant names paths, and '{typed}' looks like a pattern")
        return path

    if arguments.exact and (arguments.within or arguments.operations):
        raise WrongCall("--exact allows one write, so it takes no --path and no --operations")
    paths = list(dict.fromkeys(map(inside, arguments.within or ())))
    terms = {
        "type": "grant",
        "workspace": workspace,
        "seconds": _DEFAULT_SECONDS if arguments.lifetime is None else arguments.lifetime,
        "principal": principal,
        "paths": [] if "" in paths else paths,
        "exact": arguments.exact and Exact(inside(arguments.exact[0]), _digest_of(arguments.exact[1])),
        **{
            key: getattr(arguments, key)
            for key in ("not_before", "operations", "max_file_bytes", "max_bytes", "single_use")
        },
    }
    try:
        return msgspec.convert(terms, Issue)
    except msgspec.ValidationError as error:
        raise WrongCall(f"these terms are not valid: {error}") from None


def _digest_of(content: str) -> str:
    try:
        return values.sha256(content)
    except ArgumentTypeError:
        with open(content, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _terms(grant: Grant) -> str:
    what = f"{', '.join(grant.operations or ['change'])} {', '.join(grant.paths) or 'anything'}"
    terms = [
        f"uid {grant.principal} may "
        + (f"write {grant.exact.path} as {grant.exact.sha256[:SHORT_ID]}" if grant.exact else what),
        "once" if grant.single_use else "",
        f"{grant.max_file_bytes:,} bytes a write" if grant.max_file_bytes is not None else "",
        f"{grant.max_bytes:,} bytes in all" if grant.max_bytes is not None else "",
        f"from {in_seconds(grant.not_before)}" if grant.not_before != grant.issued else "",
        f"until {in_seconds(grant.expires)}",
    ]
    return "; ".join(filter(None, terms))


def _line(account: Account) -> str:
    grant = account.grant
    is_used = grant.single_use and account.requests
    state = (
        "revoked"
        if account.revoked
        else "used"
        if is_used
        else "waiting"
        if clock.now() < grant.not_before
        else "valid"
    )
    spent = f"{output.plural(account.requests, 'request')}, {output.plural(account.bytes_written, 'byte')}"
    return f"{grant.id[:SHORT_ID]}  {state:<8}{_terms(grant)} (spent: {spent})"
