"""The kinds of change. The command line names them before it has loaded any schema."""

from typing import Literal, get_args

Op = Literal["write", "remove", "rename", "mkdir", "link", "chmod", "touch", "special"]
ALL_OPERATIONS: tuple[Op, ...] = get_args(Op)
