"""The one HTML document, and the only way that data gets into it."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

import msgspec

from observer.cli.output import inert

# Joined in this order into one script and one style sheet, so a served page and a report are the same document.
_PANELS = ("changes", "events", "drawing", "graph", "evidence")
_SCRIPTS = ("elements", "source", "lists", *_PANELS, "timeline", "interval", "sidebar", "main")
_STYLES = ("theme", "layout", "panels", "graph")


def _inert_throughout(value: object) -> object:
    if isinstance(value, str):
        return inert(value)
    if isinstance(value, list | tuple):
        return [_inert_throughout(each) for each in value]
    if isinstance(value, dict):
        return {key: _inert_throughout(each) for key, each in value.items()}
    return value


def as_json(value: object) -> bytes:
    """Every text is made inert, whoever wrote it. Without a `<`, nothing can end the element that holds this."""
    return msgspec.json.encode(_inert_throughout(msgspec.to_builtins(value))).replace(b"<", rb"\u003c")


@cache
def _joined(names: tuple[str, ...], suffix: str) -> bytes:
    return b"\n".join((files(__package__) / "assets" / f"{name}.{suffix}").read_bytes() for name in names)


def content_policy(*, connects: bool) -> str:
    """Only our own script and style run, and the browser refuses to parse any string as markup."""
    script, style = (b64encode(sha256(_joined(*each)).digest()) for each in ((_SCRIPTS, "js"), (_STYLES, "css")))
    return (
        f"default-src 'none'; script-src 'sha256-{script.decode()}'; style-src 'sha256-{style.decode()}'; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ) + ("; connect-src 'self'" if connects else "")


def document(embedded: object = None) -> bytes:
    """With nothing `embedded`, the page asks its server."""
    return b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="%s">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Observer</title>
<link rel="icon" href="data:,">
<style>%s</style>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="embedded">%s</script>
<script type="module">%s</script>
""" % (
        content_policy(connects=embedded is None).encode(),
        _joined(_STYLES, "css"),
        as_json(embedded),
        _joined(_SCRIPTS, "js"),
    )
