"""The system calls that Python 3.11 has no function for, and a way to try one out."""

import contextlib
import ctypes
import functools
import os
import signal
import struct
import sys
from collections.abc import Callable
from typing import Any, cast

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522


# A call whose arguments are ready. After a fork it touches a fraction of the pages that making
# it ready does.
Step = Callable[[], object]


@functools.cache
def _function(name: str) -> Callable[..., int]:
    """The C library is not loaded at import, which would fail on Windows."""
    function: Any = getattr(ctypes.CDLL(None, use_errno=True), name)
    function.errcheck = _checked
    return cast(Callable[..., int], function)


def _checked(result: int, _function: object, _arguments: object) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prepared(function: str, *arguments: int | bytes | None) -> Callable[[], int]:
    """Returns a call of the C library, which raises `OSError` if it fails."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return functools.partial(_function(function), *words)


def call(function: str, *arguments: int | bytes | None) -> int:
    return prepared(function, *arguments)()


def dying_with_parent(by: int = 0) -> Step:
    """`by` is a signal to get in place of SIGKILL."""
    return _prctl(_PR_SET_PDEATHSIG, by or signal.SIGKILL)


def being_traceable(traceable: bool) -> Step:
    """Says whether the user's other processes may reach this one's memory and descriptors."""
    return _prctl(_PR_SET_DUMPABLE, traceable)


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own has ended."""
    with contextlib.suppress(OSError):  # An old gVisor cannot, and has no back end either.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)()


def drop_privileges() -> None:
    """Gives up every capability for good, so that root is confined like anyone else."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)()
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def _prctl(option: int, value: int) -> Step:
    if sys.platform != "linux":  # There, a run without the sandbox does without.
        return lambda: None
    return prepared("prctl", option, value, 0, 0, 0)


def succeeds_in_a_child(*steps: Step) -> bool:
    if not (pid := os.fork()):
        with contextlib.suppress(BaseException):
            for step in steps:
                step()
            os._exit(0)
        os._exit(1)
    return not os.waitpid(pid, 0)[1]
