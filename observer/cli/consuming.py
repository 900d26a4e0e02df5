"""The consumer's commands, which need no broker: declare, admit."""

import os
import shutil
import subprocess
import sys
from argparse import Namespace

from msgspec.structs import asdict

from journal.constraints import Constraints
from journal.errors import ObserverError, WrongCall
from journal.paths import below
from observer.admission import gate
from observer.admission.api import Gate, open_store
from observer.admission.git.explaining import GitRange
from observer.admission.tables import Admission
from observer.cli import options, output
from observer.cli.bundle_report import facts_of
from observer.cli.exits import REFUSED, YES
from observer.cli.progress import Working
from observer.cli.summaries import counts_text
from observer.client import calls
from observer.client.places import absolute, spelled

# As shells report it.
_CANNOT_RUN, _SIGNALLED = 126, 128


def declare(arguments: Namespace) -> None:
    from isolation.profiles import Profile, profile_for, shipped_profiles
    from observer.runs.network import reachable, with_port
    from observer.runs.plan import find_executable
    from observer.runs.workspaces import policy_of

    workspace, settings, command = (
        options.workspace_of(arguments),
        options.settings_of(arguments),
        options.command_of(arguments),
    )
    policy = policy_of(settings, workspace)
    profiles = shipped_profiles()
    # A run gets what its profile lists on top of its flags, so the same flags must cover that here.
    # The consumer knows only the shipped profiles: the run may have one of its own.
    profile = profiles.get(settings.profile or (profile_for(command[0], profiles) if command else "") or "", Profile())
    hosts, forward = reachable(settings.allow_hosts or (), settings.forward or ())
    hosts += map(with_port, (*profile.hosts, *profile.providers.values()) if hosts or forward else ())
    variables = [spelled(setting.partition("=")[0]) for setting in settings.env or ()]
    limits = {key: getattr(policy, key) for key in calls.Limits.__annotations__ if getattr(settings, key) is not None}
    constraints = Constraints(
        **{**limits, "scope": policy.scope or None},
        name=settings.name and spelled(settings.name),
        grants=tuple(signed.grant.id for signed in options.grants_of(arguments)) or None,
        read_only=bool(settings.read_only),
        read=tuple(map(absolute, settings.read or ())) or None,
        share=tuple(map(absolute, settings.share or ())) or None,
        scratch=tuple(spelled(below(workspace, path) or path) for path in settings.scratch or ()) or None,
        variables=(*variables, *profile.variables) if variables else None,
        hosts=tuple(hosts) if hosts or forward else None,
        forward=tuple(forward) if hosts or forward else None,
        network=settings.network,
        profile=settings.profile and spelled(settings.profile),
        executable=find_executable(command[0], os.path.realpath(arguments.folder))[1] if command else None,
    )
    output.print_json(gate.declare(open_store(arguments.store), constraints))


def admit(arguments: Namespace) -> int:
    if arguments.subfolder and not arguments.git:
        raise WrongCall("--subfolder needs --git")
    if arguments.init:
        return _init(arguments)
    if arguments.list:
        return _list(arguments)
    if not arguments.bundles:
        raise WrongCall("name the bundle: observer admit BUNDLE --store S")
    git = None if arguments.git is None else GitRange(arguments.git, arguments.folder, arguments.subfolder or "")
    return _status(arguments, git) if arguments.status else _admit(arguments, git)


def _gate(arguments: Namespace) -> Gate:
    return Gate(arguments.store, trust=arguments.trust, pin=arguments.pin)


def _require_none_of(arguments: Namespace, usage: str, *names: str) -> None:
    if any(getattr(arguments, name) for name in ("policy", "command", *names)):
        raise WrongCall(f"call it as: observer admit {usage}")


def _init(arguments: Namespace) -> int:
    usage = "--init --store S --trust FILE"
    _require_none_of(arguments, usage, "bundles", "git", "pin")
    if not arguments.trust:
        raise WrongCall(f"make a store with: observer admit {usage}")
    made = Gate.create(arguments.store, arguments.trust)
    origin = made.origin()
    output.report(arguments.json, {"store": made.name, "origin": origin}, f"made the store {made.name} for {origin}")
    return YES


def _facts(admission: Admission) -> dict[str, object]:
    return {**asdict(admission), "pin": admission.pin}


def _describe(admission: Admission) -> str:
    text = f"interval {admission.interval} was admitted at {admission.time}"
    if admission.run != admission.interval:
        text += f" as part of {admission.run}"
    if admission.commits:
        text += f" for {admission.commits}"
    if admission.exit_status is not None:
        text += f"; its command exited with {admission.exit_status}"
    elif admission.has_command:
        text += "; its command has reported no end, and may not have started"
    return text


def _list(arguments: Namespace) -> int:
    _require_none_of(arguments, "--list --store S", "bundles", "git")
    admissions = _gate(arguments).admissions()
    output.report(arguments.json, [*map(_facts, admissions)], *[f"{each.pin} {_describe(each)}" for each in admissions])
    return YES


def _status(arguments: Namespace, git: GitRange | None) -> int:
    _require_none_of(arguments, "--status BUNDLE... --store S [--git BASE..HEAD]")
    found = _gate(arguments).status(*arguments.bundles, git=git)
    lines = [
        _describe(admission) if admission else f"{bundle} was not admitted{f' for {git.spec}' if git else ''}"
        for bundle, admission in zip(arguments.bundles, found, strict=True)
    ]
    verdict = "admitted" if all(found) else "not-admitted"
    output.report(arguments.json, {"verdict": verdict, "admissions": [each and _facts(each) for each in found]}, *lines)
    return YES if all(found) else REFUSED


def _admit(arguments: Namespace, git: GitRange | None) -> int:
    command, consumer = arguments.command, _gate(arguments)
    # A slip of the keyboard must not use up the admission.
    if command is not None and not (command and shutil.which(command[0])):
        raise WrongCall(f"'{command[0]}' is no program on the PATH" if command else "name a command after --")
    try:
        with Working("admitting"):
            admitted = consumer.admit(
                *arguments.bundles, policy=arguments.policy, git=git, has_command=bool(command), proof=arguments.proof
            )
    except gate.NotAdmitted as refusal:
        for path, reason in refusal.unobserved.items():
            output.say(f"not observed: {path}: {reason}", sys.stderr)
        raise
    lines = []
    for verified in admitted.runs:
        shared = (
            f"; in {other.commitment.authority.workspace}: {counts_text(other.seal.tally.counts)}"
            for other in verified.others
        )
        counts = counts_text(verified.seal.tally.counts)
        lines.append(f"admitted interval {verified.seal.interval}: {counts}{''.join(shared)}")
    if explained := admitted.git:
        lines.append(f"observed: {output.plural(explained.files, 'changed file')} in {explained.commits}")
    first, *further = map(facts_of, admitted.runs)
    result = {"verdict": "admitted", **first, "further": further, "git": explained, "pin": admitted.pin}
    # Standard output is the command's.
    output.report(arguments.json, result, *lines, file=sys.stderr if command else None)
    return _follow_up(command, consumer, admitted) if command else YES


def _follow_up(command: list[str], consumer: Gate, admitted: gate.Admitted) -> int:
    environment = {**os.environ, "OBSERVER_ADMITTED": " ".join(run.seal.interval for run in admitted.runs)}
    try:
        status = subprocess.run(command, env=environment, check=False).returncode
    except OSError as error:
        output.say(f"observer: cannot run {command[0]}: {error.strerror}", sys.stderr)
        status = _CANNOT_RUN
    if status < 0:
        status = _SIGNALLED - status
    try:
        consumer.finish(admitted, status)
    except ObserverError as error:
        output.say(f"observer: the command exited with {status}, which may not be recorded: {error}", sys.stderr)
    return status
