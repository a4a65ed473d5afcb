"""The task's files in a workspace. Of many, only those that were touched are laid out anew."""

import os
from pathlib import Path

from inotify_simple import INotify, flags

from ae_grpc.evaluation.runner.messages import Layout
from ae_grpc.judge.setup import LONG_AGO
from ae_grpc.sandbox.cleanup import remove

_FEW = 32  # Writing this many anew costs about as much as keeping track of them.
_CHANGES = (
    *(flags.CREATE, flags.DELETE, flags.MOVED_FROM, flags.MOVED_TO, flags.ATTRIB),
    *(flags.DELETE_SELF, flags.MOVE_SELF),
)


class TaskCopy:
    """Its methods are called only while nothing runs in the workspace.

    The kernel reports each name that comes or goes in a folder, which is all that can happen to a
    link. A file can also be written under another name, so its ctime is compared: no process can
    set that.
    """

    def __init__(self, folder: str, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self._missing = {*layout.copies, *layout.links}
        self._is_large = len(self._missing) > _FEW
        self._events: INotify | None = None
        self._watched: dict[int, str] = {}  # By the number of its watch, a folder as a prefix.
        self._stamps: dict[str, int] = {}

    def lay_out(self) -> None:
        layout, folder = self._layout, self._folder
        if not self._watched:
            for each in sorted(layout.folders - {"."}):
                os.mkdir(f"{folder}/{each}")
        for path in self._missing:
            if path in layout.copies:
                write(f"{folder}/{path}", *layout.copies[path], LONG_AGO)
            else:
                os.symlink(layout.links[path], f"{folder}/{path}")
        if self._is_large:
            self._watch()

    def clear(self) -> bool:
        """Removes all that is not as it was laid out, or says that the folder must be emptied."""
        touched = self._touched() if self._watched else None
        if touched is None:
            if self._watched:
                self._unwatch()
            return False
        layout = self._layout
        for path in touched:
            place = f"{self._folder}/{path}"
            if os.path.isdir(place) and not os.path.islink(place):
                remove(Path(place))
            elif os.path.lexists(place):
                os.unlink(place)
            self._stamps.pop(path, None)
        self._missing |= {each for each in touched if each in layout.copies or each in layout.links}
        return True

    def _watch(self) -> None:
        if not self._watched:
            try:
                events = self._events = self._events or INotify()
                for each in self._layout.folders:
                    number = events.add_watch(f"{self._folder}/{each}", sum(_CHANGES))
                    self._watched[number] = "" if each == "." else f"{each}/"
            except OSError:  # The user's watches are used up.
                self._is_large = False
                self._unwatch()
                return
        # The clock of files is coarse. One from its current tick could change and keep its stamp.
        os.utime(self._folder)
        now = os.stat(self._folder).st_ctime_ns
        for path in self._missing & self._layout.copies.keys():
            stamp = os.lstat(f"{self._folder}/{path}").st_ctime_ns
            self._stamps[path] = stamp if stamp < now else -1
        self._missing = set()
        assert self._events
        self._events.read(timeout=0)  # They are of our own making.

    def _unwatch(self) -> None:
        if self._events:
            self._events.close()
        self._events, self._watched, self._stamps = None, {}, {}
        self._missing = {*self._layout.copies, *self._layout.links}

    def _touched(self) -> set[str] | None:
        """Returns None if one of the folders themselves was, or the kernel has lost count."""
        assert self._events
        events = self._events.read(timeout=0)
        if not all(each.name for each in events):
            return None
        touched = {self._watched[each.wd] + each.name for each in events}
        if not touched.isdisjoint(self._layout.folders):
            return None
        top = os.open(self._folder, os.O_PATH)
        try:
            for path, stamp in self._stamps.items():
                if path not in touched and os.lstat(path, dir_fd=top).st_ctime_ns != stamp:
                    touched.add(path)
        finally:
            os.close(top)
        return touched


def write(place: str, content: bytes, mode: int, time: int | None = None) -> None:
    how = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    file, rest = os.open(place, how, mode & 0o700 | 0o600), memoryview(content)
    try:  # A file object would double the time that a small file takes.
        while rest:
            rest = rest[os.write(file, rest) :]
        if time:
            os.utime(file, (time, time))
    finally:
        os.close(file)
