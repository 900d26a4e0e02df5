"""`observer run` inside a run: it asks the broker for a ticket, and the launcher outside for a sibling sandbox."""

import os
import socket
import sys
from argparse import Namespace

from msgspec.structs import replace

from broker.narrowing import rooted
from broker.protocol.mandating import Delegate, Settle, Ticket
from broker.protocol.replies import Done
from isolation.relay import Relay
from isolation.streams import Streams
from journal.errors import WrongCall
from journal.paths import below, unspell
from observer.cli import options, output
from observer.cli.exits import RUN_FAILED
from observer.client.blocking import Client
from observer.client.core import Call
from observer.client.places import absolute, spelled
from observer.runs.delegation_wire import LAUNCHER_SOCKET, Answer, Start, Wire
from observer.runs.hiding import check_hidden, check_unmatched
from observer.runs.network import reachable
from observer.runs.plan import RUN_SOCKET, require_executable
from observer.runs.repository import folders_of
from observer.runs.settings import Settings, check_network, resolve, variables_of
from observer.runs.workspaces import policy_of

_ONLY_OUTSIDE = {
    "bundle": "a run cannot export: do that outside, with `observer export ID`",
    "declaration": "a declaration is answered by the outermost run",
    "dry_run": "a delegate has what its parent has, less what the options take away",
    "read_only": "a delegate writes the way that its parent does; --scope and --operations narrow that",
}


def delegate(arguments: Namespace, command: list[str], folder: str) -> int:
    for option, why in _ONLY_OUTSIDE.items():
        if getattr(arguments, option):
            raise WrongCall(f"--{option.replace('_', '-')} does not work inside a run: {why}")
    settings = options.settings_of(arguments)
    executable = require_executable(command[0], folder)
    variables = {spelled(name): spelled(value) for name, value in variables_of(settings).items()}
    with Client(RUN_SOCKET) as client, socket.socket(socket.AF_UNIX) as launcher:
        welcome = client.connect()
        workspaces = [welcome.workspace or "", *welcome.shared]
        wishes = _wishes(arguments, settings, command[0], workspaces)
        _check_hidden(wishes, workspaces, folder)
        ticket = client.perform(Call(wishes, Ticket)).ticket
        launcher.connect(LAUNCHER_SOCKET)
        wire, streams = Wire(launcher), Streams()
        words, place = (
            tuple(map(spelled, command)),
            spelled(os.path.join(os.path.realpath(os.path.dirname(executable)), os.path.basename(executable))),
        )
        kept = frozenset(map(spelled, os.environ))
        start = Start(ticket, place, words, spelled(folder), variables, bool(streams.terminal), settings.attest, kept)
        wire.send(start, [streams.replaced.get(number, number) for number in (0, 1, 2)])
        _answer(wire)
        streams.start()
        with socket.socket(fileno=wire.descriptors.pop()) as gate:
            Relay(gate, streams.terminal).run()
        ended = _answer(wire).ended
        streams.finish()
        client.perform(Call(Settle(), Done))
    assert ended
    facts = {"id": ended.id, "status": ended.status, "counts": ended.counts}
    output.report(arguments.json, facts, *ended.lines, file=sys.stderr)
    return ended.exit_status if ended.status == "complete" else RUN_FAILED


def _answer(wire: Wire) -> Answer:
    answer = wire.receive(Answer)
    if answer.error:
        raise answer.error.as_error()
    return answer


def _check_hidden(wishes: Delegate, workspaces: list[str], folder: str) -> None:
    matching = set()
    for workspace in workspaces if wishes.policy.hide else ():
        patterns = dict(zip(rooted(wishes.policy.hide, below(workspace, wishes.top)), wishes.policy.hide, strict=True))
        matching |= {patterns[each] for each in check_hidden(os.fsdecode(unspell(workspace)), list(patterns))}
    for pattern in set(wishes.policy.hide) - matching:
        output.say(f"observer: {check_unmatched(pattern, os.fsdecode(unspell(wishes.top)), folder)}", sys.stderr)


def _with_its_own_file(settings: Settings, repository: str) -> Settings:
    resolved = resolve(settings, repository)
    for notice in resolved.notices:
        output.say(f"observer: {notice}", sys.stderr)
    settings = resolved.settings
    is_shut_off = resolved.narrowing.allow_hosts is not None and not settings.allow_hosts and not settings.forward
    return replace(settings, network="none") if is_shut_off else settings


def _wishes(arguments: Namespace, settings: Settings, program: str, workspaces: list[str]) -> Delegate:
    here, folder = options.workspace_of(arguments), options.require_folder(arguments)
    enclosing = next((each for each in workspaces if below(each, spelled(here))), None)
    is_repository = os.path.lexists(os.path.join(here, ".git"))
    top, within = enclosing if enclosing and not is_repository else spelled(here), []
    if enclosing and is_repository:
        # As outside, a run in a worktree of its own is held to that, and to git's folder.
        settings, within = _with_its_own_file(settings, here), [here]
        if os.path.isfile(os.path.join(here, ".git")):
            # Without it, the next delegate there would not be.
            settings = replace(settings, deny=(*(settings.deny or ()), "/.git"))
    elif arguments.folder != "." and spelled(folder) not in workspaces:
        within = [folder]
    within = [*within, str(folders_of(here)[1] or within[0])] if within and not settings.scope else []
    check_network(settings)
    hosts, forward = reachable(settings.allow_hosts or (), settings.forward or ())
    policy = policy_of(replace(settings, scope=None), here)
    return Delegate(
        name=spelled(settings.name or os.path.basename(program)),
        top=top,
        policy=replace(policy, scope=tuple(map(absolute, settings.scope or ()))),
        races=settings.races,
        within=tuple(map(absolute, within)),
        grants=options.grants_of(arguments),
        read=tuple(map(absolute, settings.read or ())),
        share=tuple(map(absolute, settings.share or ())),
        scratch=tuple(map(absolute, settings.scratch or ())),
        network=settings.network,
        hosts=tuple(hosts),
        forward=tuple(forward),
        profile=settings.profile,
    )
