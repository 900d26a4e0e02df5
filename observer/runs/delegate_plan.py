"""A delegate's plan is its parent's, less what the broker has taken away.

The parent chooses no path that the host would mount, and no variable that a program on the host would see.
"""

import hashlib
import os
import stat
from dataclasses import replace as with_changes

from msgspec.structs import replace

from broker.protocol.requests import Open
from isolation import init
from isolation.programs import is_within
from journal.errors import WrongCall
from journal.paths import below, unspell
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
    environment = {name: value for name, value in blueprint.environment.items() if name not in dropped}
    if parent.profile and not profile:
        writable = {place: source for place, source in layout.writable.items() if place != parent.home}
        layout = layout._replace(writable=writable, private=[*layout.private, parent.home])
    settings = "".join(f"{_text(name)}={_text(value)}\0" for name, value in start.variables.items())
    layout = layout._replace(files={**layout.files, init.VARIABLES: layout.files.get(init.VARIABLES, "") + settings})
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
    return with_changes(
        parent,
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
    try:
        fd = os.open(max(scratch, key=len, default=executable), os.O_PATH)
    except OSError:
        raise unseen from None
    try:
        real, covered = os.readlink(f"/proc/self/fd/{fd}"), (*layout.covered_files, *layout.covered_folders)
        policies = {allowed.workspace: allowed.policy, **{share.workspace: share.policy for share in allowed.shared}}
        is_hidden = any(Globs(policy.hide).match(below(top, spelled(real)) or "") for top, policy in policies.items())
        is_shown = is_within(real, [*layout.shown.values(), *filter(None, layout.writable.values())])
        if is_hidden or not is_shown or is_within(real, (*covered, "/proc")) or not stat.S_ISREG(os.fstat(fd).st_mode):
            raise unseen
        with open(f"/proc/self/fd/{fd}", "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    finally:
        os.close(fd)
