"""The consumer's commands, which need no broker: declare, admit."""

import os
from argparse import Namespace

from journal.errors import WrongCall
from journal.files import read_json, read_toml
from journal.log.heads import Trust
from journal.paths import below
from observer.admission import gate
from observer.admission.constraints import Constraints
from observer.admission.documents import AdmissionPolicy
from observer.admission.store import Store
from observer.cli import options, output
from observer.cli.summaries import counts_text
from observer.cli.verifying import facts_of, lines_in
from observer.client import calls
from observer.client.places import absolute, spelled


def declare(arguments: Namespace) -> None:
    from isolation.profiles import Profile, profile_for, shipped_profiles
    from observer.runs.network import reachable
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
    profile = profiles.get(settings.profile or (profile_for(command[0], profiles) if command else "") or "", Profile())
    hosts, forward = reachable(settings.allow_hosts or (), settings.forward or ())
    hosts += [f"{host}:443" for host in (*profile.hosts, *profile.providers.values())] if hosts or forward else []
    variables = [spelled(setting.partition("=")[0]) for setting in settings.env or ()]
    limits = {key: getattr(policy, key) for key in calls.Limits.__annotations__ if getattr(settings, key) is not None}
    constraints = Constraints(
        **{**limits, "scope": policy.scope or None},
        name=settings.name and spelled(settings.name),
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
    output.print_json(gate.declare(Store(arguments.store), constraints))


def admit(arguments: Namespace) -> None:
    store = Store(arguments.store)
    trust = read_json(arguments.trust, Trust, "trust file") if arguments.trust else None
    if arguments.init:
        if trust is None or arguments.bundle or arguments.policy:
            raise WrongCall("make a store with: observer admit --init --store S --trust FILE")
        store.create(trust)
        result: dict[str, object] = {"store": arguments.store, "origin": trust.origin}
        text = f"made the store {arguments.store} for {trust.origin}"
    elif not arguments.bundle:
        raise WrongCall("name the bundle: observer admit BUNDLE --store S")
    else:
        policy = read_toml(arguments.policy, AdmissionPolicy, "policy") if arguments.policy else None
        verified = gate.admit(lines_in(arguments.bundle), store, policy, trust)
        result = {"verdict": "admitted", **facts_of(verified)}
        text = f"admitted interval {verified.seal.interval}: {counts_text(verified.seal.tally.counts)}"
        for other in verified.others:
            text += f"; in {other.commitment.authority.workspace}: {counts_text(other.seal.tally.counts)}"
    if arguments.json:
        output.print_json(result)
    else:
        output.say(text)
