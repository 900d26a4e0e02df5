"""The words and limits of notes. The hook reads them too, and has no time to import a schema."""

from typing import Literal

Kind = Literal["tool-call", "proposal", "verification", "rejection", "repair", "files", "remark"]
GROUPING_LABELS = ("model", "role", "harness", "task")
LABELS = (*GROUPING_LABELS, "seed")

MAX_LABEL_CHARACTERS = 200
# With its input. It fits a socket's buffer, so a sender that is killed leaves no half of a request to be recorded.
MAX_NOTE_BYTES = 128 << 10
