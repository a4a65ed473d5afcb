"""Telling whether a judge can serve another candidate, which saves most of a quick one's cost.

A fork pays for each page that it touches. A separated candidate never runs in its judge, so what
can be left there is the evaluator's own doing. A judge that has left a trace is not used again.
"""

import _thread
import gc
import importlib
import linecache
import os
import resource
import signal
import sys
import time

from ae_grpc.judge.setup import Setup

QUICK_SECONDS = 0.25  # Past this, a fork is too cheap to be worth saving.
_SIGNALS = (signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE)
_handler_of = importlib.import_module("_signal").getsignal  # Without the slow making of an enum.


class Baseline:
    """This process as it is before each evaluation."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._path = sys.path[:]
        self._state = _state()
        self._note_modules()

    def begin(self) -> None:
        self._began = time.monotonic()

    def restore(self) -> bool:
        """Forgets the task's modules, and says whether all else is as it was."""
        if time.monotonic() - self._began > QUICK_SECONDS:
            return False
        if sys.modules != self._modules:
            for name in sys.modules.keys() - self._modules.keys():
                if not _is_installed(sys.modules[name], self._setup.own):
                    del sys.modules[name]
            sys.modules.update(self._modules)
        sys.path[:] = self._path
        for folder in [
            each for each in sys.path_importer_cache if not each.startswith(sys.base_prefix)
        ]:
            del sys.path_importer_cache[folder]
        linecache.clearcache()
        gc.collect()  # It closes the files that the evaluator has left open.
        try:
            if self._libraries != self._contents or _state() != self._state:
                return False
        except ValueError:  # An array has been compared with another.
            return False
        if len(sys.modules) > len(self._modules):
            self._note_modules()
        return True

    def _note_modules(self) -> None:
        self._modules = sys.modules.copy()
        names = {"builtins", *self._setup.libraries} - {"sys"}
        self._libraries = [vars(sys.modules[name]) for name in names & sys.modules.keys()]
        self._contents = [each.copy() for each in self._libraries]
        gc.freeze()  # They stay, so no later collection need go through them.


def _is_installed(module: object, own: tuple[str, ...]) -> bool:
    origin = getattr(getattr(module, "__spec__", None), "origin", None) or ""
    installed = ("built-in", "frozen", sys.prefix, sys.base_prefix)
    return origin.startswith(installed) and not origin.startswith(own)


def _state() -> object:
    try:
        children = bool(os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        children = False
    environment = vars(os.environ)["_data"].copy()  # Its own methods decode entry by entry.
    return (
        (children, _thread._count(), os.listdir("/dev/fd"), os.getcwd(), environment),
        (sys.stdout, sys.stderr, sys.meta_path[:], sys.getrecursionlimit(), sys.gettrace()),
        ([*map(_handler_of, _SIGNALS)], signal.getitimer(signal.ITIMER_REAL)),
        [resource.getrlimit(each) for each in (resource.RLIMIT_AS, resource.RLIMIT_CPU)],
    )
