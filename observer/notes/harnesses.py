"""What Claude Code, Codex CLI and Gemini CLI give a hook, as a note. Whatever is shaped otherwise is passed over."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from broker.protocol.note_terms import MAX_LABEL_CHARACTERS
from observer.client.places import absolute

MAX_INPUT_CHARACTERS = 32 << 10

Json = dict[str, Any]

_AFTER_A_TOOL = ("PostToolUse", "PostToolUseFailure", "AfterTool")
_WRITING_TOOLS = {
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "write_file", "replace"), "file_path"),
    "NotebookEdit": "notebook_path",
}
_PATCHED_FILE = r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)(?:\n\*\*\* Move to: (.+))?"


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: Any, *keys: str) -> str:
    found = _at(value, *keys)
    return found if isinstance(found, str) else ""


def _amount(value: Any, *keys: str) -> int | None:
    found = _at(value, *keys)
    return round(found) if type(found) in (int, float) and 0 <= found < 1e15 else None


def folder_of(call: Json) -> str:
    return _text(call, "cwd") or "."


def note_of(call: Json) -> Json | None:
    """None for an event that says nothing that a note holds."""
    event = _text(call, "hook_event_name")
    note: Json
    if event in _AFTER_A_TOOL:
        note = _tool_call(call, event)
    elif event == "SessionStart":
        note = {"kind": "remark", "text": "a session began"}
    elif event == "AfterModel" and _is_last_chunk(call):
        tokens = _amount(call, "llm_response", "usageMetadata", "totalTokenCount")
        note = {"kind": "remark", "text": "the model answered", "tokens": tokens}
    else:
        return None
    labels = {
        "harness": _harness(call),
        "model": _text(call, "model") or _text(call, "llm_request", "model"),
        "tool": _text(call, "tool_name"),
    }
    return note | {name: value[:MAX_LABEL_CHARACTERS] for name, value in labels.items() if value}


def input_of(call: Json) -> str | None:
    if "tool_input" not in call:
        return None
    text = json.dumps(call["tool_input"])
    return text if len(text) <= MAX_INPUT_CHARACTERS else f"{text[:MAX_INPUT_CHARACTERS]} [cut from {len(text)}]"


def _harness(call: Json) -> str:
    """None of them names itself. Codex CLI speaks as Claude Code does, and its session's start has no turn yet."""
    if "timestamp" in call:
        return "gemini"
    is_codex = "turn_id" in call or os.path.basename(_text(call, "transcript_path")).startswith("rollout-")
    return "codex" if is_codex else "claude" if _text(call, "transcript_path") else ""


def _is_last_chunk(call: Json) -> bool:
    """Each chunk of an answer repeats the count of tokens."""
    candidates = _at(call, "llm_response", "candidates")
    return isinstance(candidates, list) and any(_text(each, "finishReason") for each in candidates)


def _tool_call(call: Json, event: str) -> Json:
    failed = event == "PostToolUseFailure" or bool(_at(call, "tool_response", "error"))
    return {
        "kind": "tool-call",
        "failed": failed,
        "seconds": None if (milliseconds := _amount(call, "duration_ms")) is None else milliseconds / 1000,
        "files": [] if failed else list(_claims(call)),
    }


def _claims(call: Json) -> Iterator[Json]:
    def claim(path: str, **more: object) -> Json:
        return {"path": absolute(os.path.join(folder_of(call), path)), **more}

    tool, given = _text(call, "tool_name"), call.get("tool_input")
    if tool == "apply_patch":
        for action, path, moved_to in re.findall(_PATCHED_FILE, _text(given, "command")):
            yield claim(path.strip(), removed=action == "Delete" or bool(moved_to))
            if moved_to:
                yield claim(moved_to.strip())
    elif tool in _WRITING_TOOLS and (path := _text(given, _WRITING_TOOLS[tool])):
        # Gemini CLI may mend a content before it writes it, so only Claude Code's says what the file holds.
        if tool == "Write" and isinstance(content := _at(given, "content"), str):
            from hashlib import sha256

            yield claim(path, sha256=sha256(re.sub("[\ud800-\udfff]", "\ufffd", content).encode()).hexdigest())
        else:
            yield claim(path)
