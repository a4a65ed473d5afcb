"""Landlock, the kernel's way for any process to give up access to files. See landlock(7)."""

import os
import stat
import struct
from pathlib import Path

from ae_grpc.sandbox.linux import Step, call, prepared

# The same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_REMOVE_FILE, _MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 5, 1 << 6, 1 << 8, 1 << 11
_MAKE_SYM, _REFER = 1 << 12, 1 << 13
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
# Each version's last right.
_LAST_RIGHT = {1: _MAKE_SYM, 2: _REFER, 3: _TRUNCATE, 5: _IOCTL_DEV, 9: _RESOLVE_UNIX}
_SCOPES_SINCE, _ABSTRACT_SOCKETS_AND_SIGNALS = 6, 0b11

READ = _EXECUTE | _READ_FILE | LIST
WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK)
SEND = _WRITE_FILE | _RESOLVE_UNIX
USE_BY_NAME = _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE


def kernel_version() -> int:
    """Returns the version of Landlock that the kernel has, or 0."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


class Ruleset:
    """Denies all that it has not been told to allow."""

    def __init__(self) -> None:
        self.version = version = kernel_version()
        if not version:
            raise RuntimeError("it takes Linux 5.13 or later, with Landlock enabled")
        self._handled = 2 * max(r for since, r in _LAST_RIGHT.items() if since <= version) - 1
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _SCOPES_SINCE else 0
        attributes = struct.pack("QQQ", self._handled, 0, scopes)
        self.descriptor = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: Path, rights: int) -> None:
        """Opens a file, or all beneath a folder. One that cannot be reached is passed over."""
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            return
        try:
            rights &= self._handled if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _OF_FILES
            if rights := rights & self._handled:
                rule = struct.pack("=Qi", rights, descriptor)
                call("syscall", _ADD_RULE, self.descriptor, 1, rule, 0)
        finally:
            os.close(descriptor)

    def enforcing(self) -> Step:
        """Binds the process that takes this step, and all that it starts."""
        return prepared("syscall", _RESTRICT_SELF, self.descriptor, 0)
