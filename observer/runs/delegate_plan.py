"""A delegate's plan is its parent's, less what the broker has taken away.

The parent chooses no path that the host would mount, and no variable that a program on the host would see.
"""

import hashlib
import os

from msgspec.structs import replace

from broker.protocol.requests import Open
from broker.worker.folders import entered, open_file
from isolation import init
from isolation.programs import steps_to
from journal.errors import WrongCall
from journal.paths import below, is_within, unspell
from journal.rules import Globs
from observer.client.places import spelled
from observer.runs.delegation_wire import Start
from observer.runs.network import PROXY_PORT, proxy_variables
from observer.runs.plan import RunPlan


def _text(spelling: str) -> str:
    try:
        raw = unspell(spelling)
    except ValueError:
        raw = b"\0"
    if b"\0" in raw:
        raise WrongCall("a command, a folder and a variable cannot hold a NUL")
    return os.fsdecode(raw)


def plan_delegate(parent: RunPlan, allowed: Open, start: Start) -> RunPlan:
    launch, blueprint = allowed.launch, parent.blueprint
    assert launch
    layout, profile = blueprint.layout, parent.profile if launch.profile else None
    dropped = {*proxy_variables([""]), *(parent.profile.variables if parent.profile and not profile else ())}
    dropped |= set(launch.variables) - start.kept
    environment = {name: value for name, value in blueprint.environment.items() if name not in dropped}
    if parent.profile and not profile:
        writable = {place: source for place, source in layout.writable.items() if place != parent.home}
        layout = layout._replace(writable=writable, private=[*layout.private, parent.home])
    inherited = layout.files.get(init.VARIABLES, "").split("\0")
    settings = [setting for setting in inherited if spelled(setting.partition("=")[0]) in start.kept]
    settings += (f"{_text(name)}={_text(value)}" for name, value in start.variables.items())
    layout = layout._replace(files={**layout.files, init.VARIABLES: "\0".join(settings)})
    executable, names = _text(start.executable), {*(set(launch.variables) - dropped), *start.variables}
    launch = replace(launch, executable=_digest_of(executable, parent, allowed), variables=tuple(sorted(names)))
    blueprint = blueprint._replace(
        layout=layout,
        command=[executable, *map(_text, start.command[1:])],
        cwd=_text(start.cwd),
        environment=environment | proxy_variables(launch.hosts),
        own_network=launch.network != "open",
        ports=[*([PROXY_PORT] if launch.hosts else []), *launch.forward],
    )
    return parent._replace(
        request=replace(allowed, launch=launch, command=start.command, ticket=start.ticket),
        blueprint=blueprint,
        profile=profile,
        # The parent's launcher looks at what was committed, once all its delegates have ended.
        provenances=[],
        notices=[],
        attest=parent.attest if start.attest is None else start.attest,
    )


def _digest_of(executable: str, parent: RunPlan, allowed: Open) -> str:
    """Only of a file that the delegate can read. The answer is the same whether any other is there or not."""
    layout = parent.blueprint.layout
    if executable in layout.files:
        return hashlib.sha256(os.fsencode(layout.files[executable])).hexdigest()
    unseen = WrongCall(f"the delegate cannot see '{executable}': put it in the workspace, or start it with `sh -c`")
    scratch = (
        f"{source}/{inner}"
        for place, source in layout.writable.items()
        if source and (inner := below(place, executable))
    )
    if executable != os.path.abspath(executable):
        raise unseen
    shown = [*layout.shown.values(), *layout.links, *filter(None, layout.writable.values())]
    covered = (*layout.covered_files, *layout.covered_folders, "/proc")
    policies = {allowed.workspace: allowed.policy, **{share.workspace: share.policy for share in allowed.shared}}
    hidden = {top: Globs(policy.hide) for top, policy in policies.items()}
    real = "/"
    for real in steps_to(max(scratch, key=len, default=executable)):
        is_on_the_way = is_within(real, shown) or any(below(real, place) for place in shown)
        is_hidden = any(globs.match(below(top, spelled(real)) or "") for top, globs in hidden.items())
        if not is_on_the_way or is_hidden or is_within(real, covered):
            raise unseen
    root = os.open("/", os.O_PATH)
    try:
        # No link may have come into the way since.
        with entered(root, spelled(os.path.dirname(real)[1:])) as folder:
            fd, _ = open_file(folder, os.fsencode(os.path.basename(real)))
    except OSError:
        raise unseen from None
    finally:
        os.close(root)
    with open(fd, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
