"""Puts the real SQLite on the simulated disk: its own Unix VFS, with each write, sync and removal passed as a step."""

import _sqlite3
import ctypes
import errno
import os
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p

_IOERR, _FULL = 10, 13
_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
_Delete = CFUNCTYPE(c_int, c_void_p, c_char_p, c_int)
_Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)
_Truncate = CFUNCTYPE(c_int, c_void_p, c_int64)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)
_OpenFolder = CFUNCTYPE(c_int, c_char_p, c_void_p)


class _Vfs(ctypes.Structure):
    _fields_ = (
        ("sizes", c_int * 3),
        ("before", c_void_p * 3),
        ("open", c_void_p),
        ("delete", c_void_p),
        ("between", c_void_p * 11),
        ("set_system_call", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p)),
        ("get_system_call", CFUNCTYPE(c_void_p, c_void_p, c_char_p)),
    )


class _Methods(ctypes.Structure):
    _fields_ = (
        ("version", c_int),
        ("before", c_void_p * 2),
        ("write", c_void_p),
        ("truncate", c_void_p),
        ("sync", c_void_p),
        ("after", c_void_p * 13),
    )


class _Shim:
    """There is one for good, since a file that was opened through it may outlive the disk."""

    def __init__(self):
        find = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_vfs_find
        find.restype = POINTER(_Vfs)
        self.disk = None
        self._vfs = find(None).contents
        self._address = ctypes.addressof(self._vfs)
        self._real = self._vfs.open, self._vfs.delete, self._vfs.get_system_call(self._address, b"openDirectory")
        self._callbacks, self._paths, self._methods = [], {}, {}
        self._own = (
            self._pointer(_Open(self._open)),
            self._pointer(_Delete(self._delete)),
            self._pointer(_OpenFolder(self._open_folder)),
        )

    def _pointer(self, callback):
        self._callbacks.append(callback)
        return ctypes.cast(callback, c_void_p).value

    def use(self, disk):
        self.disk = disk
        self._vfs.open, self._vfs.delete, open_folder = self._own if disk else self._real
        self._vfs.set_system_call(self._address, b"openDirectory", open_folder)

    def _perform(self, call, path, action, looks=True):
        try:
            return self.disk.perform(f"sqlite-{call}", path, action, looks=looks) if self.disk and path else action()
        except OSError as error:
            return _FULL if error.errno == errno.ENOSPC else _IOERR

    def _open(self, vfs, name, file, flags, out):
        result = _Open(self._real[0])(vfs, name, file, flags, out)
        self._paths[file] = name and os.fsdecode(ctypes.string_at(name))
        table = c_void_p.from_address(file)
        if table.value:
            table.value = ctypes.addressof(self._methods.get(table.value) or self._wrap(table.value))
        return result

    def _wrap(self, address):
        methods = self._methods[address] = _Methods.from_buffer_copy(_Methods.from_address(address))
        write, truncate, sync = _Write(methods.write), _Truncate(methods.truncate), _Sync(methods.sync)

        def stepping(call, real, looks):
            return lambda file, *rest: self._perform(call, self._paths[file], lambda: real(file, *rest), looks)

        def syncing(file, flags):
            # The real one also syncs the folder of a new journal, which `_open_folder` then sees.
            return self._perform("sync", self._paths[file], int) or sync(file, flags)

        # Tearing by sectors gives all that lies between two looks.
        methods.write = self._pointer(_Write(stepping("write", write, False)))
        methods.truncate = self._pointer(_Truncate(stepping("truncate", truncate, True)))
        methods.sync = self._pointer(_Sync(syncing))
        return methods

    def _delete(self, vfs, name, syncs_folder):
        path, delete = os.fsdecode(name), _Delete(self._real[1])
        if result := self._perform("delete", path, lambda: delete(vfs, name, 0)):
            return result
        return self._perform("sync", os.path.dirname(path), int) if syncs_folder else 0

    def _open_folder(self, name, out):
        """SQLite opens a folder only to sync it, and here it ignores a failure."""
        self._perform("sync-unchecked", os.path.dirname(os.fsdecode(name)), int)
        return _OpenFolder(self._real[2])(name, out)


_shim = _Shim()


@contextmanager
def sqlite_on(disk):
    _shim.use(disk)
    try:
        yield
    finally:
        _shim.use(None)
