"""`observer diff`, and the table of `--stat`."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from math import ceil
from typing import NamedTuple

from broker.protocol.review import Scope, Selection, Step
from journal.paths import ancestors, join
from observer.cli import output
from observer.cli.exits import UNDECIDABLE, YES
from observer.cli.output import plural
from observer.cli.progress import Working
from observer.cli.screen import Screen, screen_for
from observer.cli.selecting import selection_of
from observer.client.blocking import Client
from observer.review import differences, queries
from observer.review.contents import Contents, open_in
from observer.review.differences import Difference
from observer.review.folding import fold_lines, folds
from observer.review.patch import git_mode, patch_lines

_STYLES = {"header": "bold", "hunk": "cyan", "added": "green", "removed": "red", "context": "", "data": ""}
_BAR_WIDTH, _NAME_WIDTH = 30, 60


class Compared(NamedTuple):
    """One workspace's differences. `folded` has a line for each group that is left out."""

    scope: Scope
    shown: list[Difference]
    folded: list[str]


def compare(client: Client, selection: Selection, *, steps: bool = False, unfolded: bool = False) -> Iterator[Compared]:
    if steps:
        selected, made = queries.steps(client, selection)
        by_scope = [differences.of_steps([s for s in made if s.scope == n]) for n in range(len(selected.scopes))]
    else:
        selected, nets = queries.net_changes(client, selection)
        by_scope = [differences.of_nets([net for net in nets if net.scope == n]) for n in range(len(selected.scopes))]
    for scope, found in zip(selected.scopes, by_scope, strict=True):
        # A path that is named is asked for.
        paths = () if unfolded or selection.paths else (path for each in found for path in (each.old_path, each.path))
        folded: Mapping[str, tuple[str, str]] = folds(client, scope, paths)
        shown = [each for each in found if each.path not in folded or each.old_path not in folded]
        left_out = (folded[each.path] for each in found if each.path in folded and each.old_path in folded)
        yield Compared(scope, shown, fold_lines(left_out))


def diff(arguments: Namespace) -> int:
    with Client() as client, Working("reading the history"):
        parts = list(compare(client, selection_of(arguments), steps=arguments.steps, unfolded=arguments.all))
        if arguments.json:
            output.print_json([_as_json(client, part, arguments) for part in parts])
            return YES
        with screen_for(arguments) as screen:
            if arguments.stat:
                say_stat(client, parts, screen)
                return YES
            unknown = sum(_say_patch(client, part, screen, arguments, is_first=part is parts[0]) for part in parts)
            if unknown:
                output.say(f"observer: the patch lacks the contents of {plural(unknown, 'file')}", sys.stderr)
            return UNDECIDABLE if unknown else YES
    return YES


def _author(step: Step) -> str:
    program = f"{step.peer.executable or 'a process'} (pid {step.peer.pid})" if step.peer else "outside"
    return f"record {step.record}, {step.time[:23]}Z, {step.agent}: {program}"


def _remarks(each: Difference, folders_in_use: set[str]) -> Iterator[str]:
    """What a patch cannot say."""
    before, after = each.before, each.after
    if (
        not each.has_bytes
        and (entry := after or before)
        and not (each.path in folders_in_use and not (before and after))
    ):
        yield f"{entry.type} {each.path}: {each.status}" + (f", mode {after.mode:o}" if after else "")
    elif before and after and before.mode != after.mode and git_mode(before) == git_mode(after):
        yield f"{each.path}: mode {before.mode:o} to {after.mode:o}"
    if each.is_mixed:
        yield f"{each.path}: somebody else changed it in between, and this includes that"
    if each.has_bytes and not each.is_known:
        yield f"{each.path}: {each.why_unknown}"


def _algorithm(workspace: str) -> str:
    """A binary patch names its blobs as the repository would."""
    try:
        with open_in(workspace, ".git/config") as config:
            return "sha256" if re.search(rb"objectformat\s*=\s*sha256", config.read(1 << 20), re.I) else "sha1"
    except OSError:
        return "sha1"


def _say_patch(client: Client, part: Compared, screen: Screen, arguments: Namespace, *, is_first: bool) -> int:
    """Returns how many files' contents are missing from it."""
    workspace, unknown, record = part.scope.workspace, 0, None
    if not is_first and (part.shown or part.folded):
        screen.say((f"# in {workspace}", "yellow"))
        # Its paths would land in the wrong tree.
        if not screen.is_for_a_person and not arguments.all:
            screen.say(f"# {plural(len(part.shown), 'change')} left out of this patch; --all shows them")
            return 0
    for line in part.folded:
        screen.say((f"# {line}", "dim"))
    in_use = {folder for each in part.shown for path in (each.old_path, each.path) for folder in ancestors(path)}
    style = {"context": arguments.unified, "algorithm": _algorithm(workspace), "readable": screen.is_for_a_person}
    for each in differences.with_bytes(part.shown, Contents(client, part.scope)):
        if each.step and record != (record := each.step.record):
            screen.say((f"# {_author(each.step)}", "yellow"))
        for remark in _remarks(each, set() if each.step else in_use):
            screen.say((f"# {remark}", "dim"))
        unknown += each.has_bytes and not each.is_known
        for kind, data in patch_lines(each, **style) if each.has_bytes else ():
            screen.quote(data, _STYLES[kind])
    return unknown


def say_stat(client: Client, parts: Iterable[Compared], screen: Screen) -> None:
    rows, folded = list[tuple[str, int, int, str]](), list[str]()
    for number, part in enumerate(parts):
        place, files = part.scope.workspace if number else "", [each for each in part.shown if each.has_bytes]
        folded += (join(place, line) for line in part.folded)
        for each in differences.with_bytes(files, Contents(client, part.scope)):
            name = join(place, f"{each.old_path} => {each.path}" if each.status == "renamed" else each.path)
            sizes = " -> ".join(f"{entry.size if entry else 0:,}" for entry in (each.before, each.after))
            rows.append(
                (output.inert(name), *each.counts, f"{sizes} bytes" if each.is_binary or not each.is_known else "")
            )
    width = min(_NAME_WIDTH, max((len(name) for name, *_ in rows), default=0))
    scale = min(1, _BAR_WIDTH / max((added + removed or 1 for _, added, removed, _ in rows), default=1))
    for name, added, removed, sizes in rows:
        bars = (("+" * ceil(added * scale), "green"), ("-" * ceil(removed * scale), "red"))
        screen.say(f" {name:<{width}} | {sizes or f'{added + removed:>4} '}", *bars)
    for line in folded:
        screen.say((f" {line}", "dim"))
    files_text = plural(len({name for name, *_ in rows}), "file")
    added, removed = sum(row[1] for row in rows), sum(row[2] for row in rows)
    screen.say(f" {files_text} changed, {plural(added, 'insertion')}(+), {plural(removed, 'deletion')}(-)")


def _as_json(client: Client, part: Compared, arguments: Namespace) -> dict[str, object]:
    def described(each: Difference) -> dict[str, object]:
        lines = (
            patch_lines(each, context=arguments.unified, readable=True) if each.has_bytes and not arguments.stat else ()
        )
        return {
            **{name: getattr(each, name) for name in ("path", "old_path", "status", "before", "after", "is_binary")},
            **dict(zip(("added", "removed"), each.counts, strict=True)),
            "patch": b"".join(line for _, line in lines).decode(errors="replace") if each.is_known else None,
            **({"step": each.step} if each.step else {}),
        }

    files = list(map(described, differences.with_bytes(part.shown, Contents(client, part.scope))))
    return {"workspace": part.scope.workspace, "files": files, "folded": part.folded}
