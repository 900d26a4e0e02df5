"""`observer undo`."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from broker.protocol.review import MAX_MERGES, Conflict, GitFolder, Merged, Net, Scope, Selected, Undo, UndoPlan
from journal.authority import Policy
from journal.canonical import SHORT_ID
from journal.entries import Entry
from journal.errors import Refused, WrongCall
from journal.paths import below, join
from observer.cli import options, output
from observer.cli.exits import REFUSED, YES
from observer.cli.output import listed, plural
from observer.cli.progress import Working
from observer.cli.selecting import selection_of
from observer.client.blocking import Client
from observer.review import lines, queries
from observer.review.contents import Contents
from observer.runs.settings import resolve
from observer.runs.workspaces import policy_of

_LISTED = 40
_WAYS_OUT = "--merge keeps both where the lines differ, --skip leaves these as they are, --force replaces them"

Merges = dict[Merged, bytes]


def undo(arguments: Namespace) -> int:
    workspace = options.workspace_of(arguments)
    policy = policy_of(resolve(options.settings_of(arguments), workspace).settings, workspace)
    # An agent's quotas are none of the person's.
    request = Undo(selection_of(arguments), policy=Policy(policy.scope, policy.deny, policy.allow, policy.hide))
    may_ask = not (arguments.yes or arguments.dry_run or arguments.json) and sys.stdin.isatty()
    with Client() as client:
        while True:
            on_conflict = (
                "force" if arguments.force else "skip" if arguments.skip else "merge" if arguments.merge else "stop"
            )
            request = replace(request, on_conflict=on_conflict)
            with Working("planning the undo"):
                selected, plans = queries.undo(client, request)
                merges = _merges(client, plans) if arguments.merge else {}
            obstacle = _obstacle(plans, merges, on_conflict)
            for line in () if arguments.json else _plan_lines(selected, plans, merges, arguments):
                output.say(line)
            if not (obstacle and may_ask and not any(plan.missing for plan in plans) and _choose_a_way(arguments)):
                break
        has_work = bool(merges) or any(plan.changes for plan in plans)
        if has_work and not obstacle and not arguments.dry_run:
            _confirm(arguments, may_ask=may_ask)
            request = replace(request, plans=tuple(plan.digest for plan in plans), merged=tuple(merges))
            with Working("undoing"):
                plans = queries.undo(client, request, list(merges.values()))[1]
    if arguments.json:
        facts = {"undone": any(plan.done_in for plan in plans), "obstacle": obstacle, "merged": list(merges)}
        output.print_json({"selection": selected.description, **facts, "plans": plans})
    elif obstacle:
        output.say(f"observer: nothing was undone: {obstacle}", sys.stderr)
    for done in (
        () if arguments.json else (plan.done_in for plan in plans if plan.done_in and (plan.changes or plan.conflicts))
    ):
        output.say(f"undone; `observer undo {done[:SHORT_ID]}` takes this back")
    return REFUSED if obstacle else YES


def _confirm(arguments: Namespace, *, may_ask: bool) -> None:
    if not arguments.yes and not may_ask:
        raise WrongCall("nothing was undone: give --yes to carry this plan out, or --dry-run to see only the plan")
    if may_ask and _ask("Undo this? [y/N] ") not in ("y", "yes"):
        raise Refused("nothing was undone")


def _ask(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower()


def _choose_a_way(arguments: Namespace) -> bool:
    ways = [way for way in ("merge", "skip", "force") if not getattr(arguments, way)]
    answer = _ask(f"{', '.join(f'[{way[0]}]{way[1:]}' for way in ways)}, or [Q]uit? ")
    chosen = next((way for way in ways if answer and way.startswith(answer)), None)
    if chosen:
        setattr(arguments, chosen, True)
    return bool(chosen)


def _merges(client: Client, plans: Sequence[UndoPlan]) -> Merges:
    merges: Merges = {}
    for plan in plans:
        contents = Contents(client, Scope(plan.workspace, plan.interval))
        for conflict in plan.conflicts:
            if conflict.can_merge and len(merges) < MAX_MERGES and (data := _merge(conflict, contents)) is not None:
                merges[Merged(plan.workspace, conflict.path)] = data
    return merges


def _merge(conflict: Conflict, contents: Contents) -> bytes | None:
    versions = [conflict.now, *(entry for turn in reversed(conflict.turns) for entry in turn)]
    found = contents.read((conflict.path, entry) for entry in versions)
    merged, *turns = (found.get(entry.sha256 or "") if entry else None for entry in versions)
    for before, after in zip(turns[::2], turns[1::2], strict=True):
        if merged is None or before is None or after is None:
            return None
        merged = lines.merge(after, merged, before)
    return merged


def _obstacle(plans: Sequence[UndoPlan], merges: Merges, on_conflict: str) -> str | None:
    if missing := [path for plan in plans for path in plan.missing]:
        return f"the earlier bytes of {listed(missing)} are not stored; --skip undoes the rest, outside git's folders"
    unsettled = [
        each.path for plan in plans for each in plan.conflicts if Merged(plan.workspace, each.path) not in merges
    ]
    if unsettled and on_conflict in ("stop", "merge"):
        ways = _WAYS_OUT if on_conflict == "stop" else "they cannot be merged; add --skip or --force"
        return f"somebody else's work is in the way in {listed(unsettled)}: {ways}"
    return None


def _action(net: Net) -> tuple[str, str]:
    path = net.path + "/" * ((net.after or net.before or Entry("file")).type == "folder")
    return "remove" if not net.after else "revert" if net.before else "restore", path


def _git_lines(folder: GitFolder) -> Iterator[str]:
    if folder.left_because:
        yield f"{folder.path} stays as it is, since {folder.left_because}"
    for branch in folder.branches:
        before, after = ((commit or "")[:SHORT_ID] for commit in (branch.before, branch.after))
        if folder.left_because:
            yield f"the commits on {branch.name} up to {after} stay" if after else f"{branch.name} stays removed"
        elif before and after:
            yield f"{branch.name} goes back from {after} to {before}, and the commits in between go"
        else:
            yield (
                f"{branch.name} comes back at {before}"
                if before
                else f"{branch.name} goes, with its commits up to {after}"
            )
    if folder.left_because and folder.branches:
        yield "so the undone files will show as uncommitted changes"


def _plan_lines(selected: Selected, plans: Sequence[UndoPlan], merges: Merges, arguments: Namespace) -> Iterator[str]:
    rows: list[tuple[str, str]] = []
    for plan in plans:
        place, whole = plan.workspace if plan is not plans[0] else "", [g.path for g in plan.git if not g.left_because]
        conflicts = {each.path for each in plan.conflicts}
        changes = [net for net in plan.changes if net.path not in conflicts]
        shown = [net for net in changes if not any(git == "." or below(git, net.path) is not None for git in whole)]
        most = len(shown) if arguments.dry_run else _LISTED
        rows += ((verb, join(place, path)) for verb, path in map(_action, shown[:most]))
        rows += [("", f"and {len(shown) - most:,} more, which --dry-run lists")] if len(shown) > most else []
        if len(changes) > len(shown):
            rows.append(("git", f"{plural(len(changes) - len(shown), 'path')} in {join(place, listed(whole))} go back"))
        rows += (("git", line) for folder in plan.git for line in _git_lines(folder))
        rows += (("keep", f"{join(place, path)}/, which holds somebody else's work") for path in plan.kept)
        replaced = {net.path for net in plan.changes}
        for each in plan.conflicts:
            verb = "merge" if Merged(plan.workspace, each.path) in merges else "force" if each.path in replaced else ""
            verb = verb or ("skip" if arguments.skip or arguments.force else "conflict")
            rows.append((verb, f"{join(place, each.path)} {each.why}"))
        for other in plan.dependents:
            did = "; ".join(
                f"{how} {listed(paths)}" for how, paths in (("read", other.read), ("changed", other.changed)) if paths
            )
            rows.append(
                ("affects", f"{other.agent} ({other.interval[:SHORT_ID]}, {plural(other.changes, 'change')}) {did}")
            )
    yield f"undo {selected.description}:" if rows else f"nothing is left to undo of {selected.description}"
    yield from (f"  {verb:<10}{text}" for verb, text in rows)
