"""The kernel's FUSE protocol, as far as the view speaks it. The names are those of <linux/fuse.h>."""

from enum import IntEnum
from struct import Struct

MAJOR, MINOR = 7, 38
ROOT_ID = 1
MAX_WRITE = 1 << 20


class Opcode(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    READLINK = 5
    SYMLINK = 6
    MKNOD = 8
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    LINK = 13
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    FLUSH = 25
    INIT = 26
    OPENDIR = 27
    FSYNCDIR = 30
    GETLK = 31
    SETLK = 32
    SETLKW = 33
    ACCESS = 34
    CREATE = 35
    INTERRUPT = 36
    DESTROY = 38
    IOCTL = 39
    BATCH_FORGET = 42
    FALLOCATE = 43
    READDIRPLUS = 44
    RENAME2 = 45


FUSE_ASYNC_READ = 1 << 0
FUSE_POSIX_LOCKS = 1 << 1
FUSE_ATOMIC_O_TRUNC = 1 << 3
FUSE_BIG_WRITES = 1 << 5
FUSE_FLOCK_LOCKS = 1 << 10
FUSE_DO_READDIRPLUS = 1 << 13
FUSE_PARALLEL_DIROPS = 1 << 18
FUSE_HANDLE_KILLPRIV = 1 << 19
FUSE_MAX_PAGES = 1 << 22
FUSE_CACHE_SYMLINKS = 1 << 23
FUSE_INIT_EXT = 1 << 30
# FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, as it stands in `flags2`.
FLAGS2_DIRECT_IO_ALLOW_MMAP = 1 << 36 - 32
FUSE_NOTIFY_INVAL_INODE = 2
FUSE_NOTIFY_INVAL_ENTRY = 3
FUSE_WRITE_CACHE = 1 << 0
FUSE_LK_FLOCK = 1 << 0
FOPEN_DIRECT_IO = 1 << 0
FOPEN_KEEP_CACHE = 1 << 1
FOPEN_NOFLUSH = 1 << 5
FATTR_MODE = 1 << 0
FATTR_SIZE = 1 << 3
FATTR_ATIME = 1 << 4
FATTR_MTIME = 1 << 5
FATTR_ATIME_NOW = 1 << 7
FATTR_MTIME_NOW = 1 << 8

# The name of each C structure -> its layout, and the fields that are packed or unpacked, in order.
LAYOUTS: dict[str, tuple[Struct, list[str]]] = {}


def _layout(name: str, fields: str) -> Struct:
    """`fields` holds `name:code` for each field that matters, and `Nx` for the bytes between them."""
    parts = [field.rpartition(":") for field in fields.split()]
    layout = Struct("=" + "".join(code for _, _, code in parts))
    LAYOUTS[f"fuse_{name}"] = layout, [field for field, _, _ in parts if field]
    return layout


_ATTR = (
    "attr.ino:Q attr.size:Q attr.blocks:Q attr.atime:q attr.mtime:q attr.ctime:q attr.atimensec:I attr.mtimensec:I "
    "attr.ctimensec:I attr.mode:I attr.nlink:I attr.uid:I attr.gid:I 4x attr.blksize:I 4x"
)
IN_HEADER = _layout("in_header", "len:I opcode:I unique:Q nodeid:Q 8x pid:I 4x")
OUT_HEADER = _layout("out_header", "len:I error:i unique:Q")
INIT_IN = _layout("init_in", "major:I minor:I max_readahead:I flags:I flags2:I 44x")
INIT_OUT = _layout(
    "init_out",
    "major:I minor:I max_readahead:I flags:I max_background:H congestion_threshold:H max_write:I time_gran:I "
    "max_pages:H 2x flags2:I 28x",
)
ENTRY_OUT = _layout("entry_out", f"nodeid:Q 8x entry_valid:Q attr_valid:Q 8x {_ATTR}")
ATTR_OUT = _layout("attr_out", f"attr_valid:Q 8x {_ATTR}")
FORGET_IN = _layout("forget_in", "nlookup:Q")
BATCH_FORGET_IN = _layout("batch_forget_in", "count:I 4x")
FORGET_ONE = _layout("forget_one", "nodeid:Q nlookup:Q")
SETATTR_IN = _layout("setattr_in", "valid:I 4x fh:Q size:Q 8x atime:q mtime:q 8x atimensec:I mtimensec:I 4x mode:I 16x")
MKNOD_IN = _layout("mknod_in", "mode:I 12x")
MKDIR_IN = _layout("mkdir_in", "mode:I 4x")
RENAME_IN = _layout("rename_in", "newdir:Q")
RENAME2_IN = _layout("rename2_in", "newdir:Q flags:I 4x")
LINK_IN = _layout("link_in", "oldnodeid:Q")
OPEN_IN = _layout("open_in", "flags:I 4x")
CREATE_IN = _layout("create_in", "flags:I mode:I 8x")
OPEN_OUT = _layout("open_out", "fh:Q open_flags:I 4x")
RELEASE_IN = _layout("release_in", "fh:Q 16x")
FLUSH_IN = _layout("flush_in", "16x lock_owner:Q")
READ_IN = _layout("read_in", "fh:Q offset:Q size:I 20x")
WRITE_IN = _layout("write_in", "fh:Q offset:Q size:I write_flags:I 8x flags:I 4x")
WRITE_OUT = _layout("write_out", "size:I 4x")
FALLOCATE_IN = _layout("fallocate_in", "fh:Q offset:Q length:Q mode:I 4x")
LK_IN = _layout("lk_in", "fh:Q owner:Q lk.start:Q lk.end:Q lk.type:I 4x lk_flags:I 4x")
LK_OUT = _layout("lk_out", "lk.start:Q lk.end:Q lk.type:I 4x")
INTERRUPT_IN = _layout("interrupt_in", "unique:Q")
STATFS_OUT = _layout(
    "statfs_out", "st.blocks:Q st.bfree:Q st.bavail:Q st.files:Q st.ffree:Q st.bsize:I st.namelen:I st.frsize:I 28x"
)
DIRENT = _layout("dirent", "ino:Q off:Q namelen:I type:I")
INVAL_INODE_OUT = _layout("notify_inval_inode_out", "ino:Q off:q len:q")
INVAL_ENTRY_OUT = _layout("notify_inval_entry_out", "parent:Q namelen:I 4x")
