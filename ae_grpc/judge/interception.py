"""Telling the candidate's code from the evaluator's, at the moment when it is executed."""

import builtins
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType

from ae_grpc.judge.setup import LONG_AGO, Setup, read

MARKER = "EVOLVE-BLOCK-START"
_LAZY_ANNOTATIONS = 0x1000000  # The flag of `from __future__ import annotations`.
_LIBRARIES = ("<frozen", f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/")
_NOT_VISIBLE_ASCII = bytes([*range(33), *range(127, 256)])

real_compile, real_eval, real_exec = compile, eval, exec


class Origin:
    """Code that is the candidate's, or may be.

    Attributes:
        path: Which of the candidate's files it is, or "" if it is none of them as a whole.
        code: What the source has been compiled to here, which saves doing that again.
    """

    def __init__(self, source: str | bytes, path: str, code: CodeType | None = None) -> None:
        self.source, self.path, self.code = source, path, code


# Takes `exec` or `eval`, the code, its origin if it may be the candidate's, and its namespaces.
Runner = Callable[[Callable[..., object], object, Origin | None, dict[str, object], object], object]


class Interception:
    """Stands in for `exec` and `eval`, through which every import and `runpy` passes too.

    What the evaluator makes up at run time counts as the candidate's, unless it is text from one of
    the task's other files. So no way of writing a candidate makes it pass for the evaluator's.
    """

    def __init__(self, setup: Setup, run: Runner) -> None:
        self._setup = setup
        self._run = run
        self._sources: dict[int, tuple[object, str | bytes]] = {}  # By the ID of their code.
        for real in (real_exec, real_eval):
            setattr(builtins, real.__name__, self._stand_in_for(real))
        builtins.compile = self._compile

    def forget(self) -> None:
        self._sources.clear()

    def _stand_in_for(self, real: Callable[..., object]) -> Callable[..., object]:
        def stand_in(code: object, /, globals=None, locals=None, **rest):  # type: ignore[no-untyped-def]  # noqa: A002
            caller = sys._getframe(1)
            if globals is None:
                globals, locals = caller.f_globals, locals or caller.f_locals  # noqa: A001
            if rest:
                return real(code, globals, locals, **rest)
            return self._run(real, code, self._origin(code, caller), globals, locals)

        return stand_in

    def _compile(self, source, filename, mode, flags=0, dont_inherit=False, *args, **rest):  # type: ignore[no-untyped-def]
        caller = sys._getframe(1)
        if not dont_inherit:
            flags |= caller.f_code.co_flags & _LAZY_ANNOTATIONS
        code = real_compile(source, filename, mode, flags, True, *args, **rest)
        if isinstance(code, CodeType) and (self._setup.is_own(caller) or _has_marker(source)):
            text = source if isinstance(source, str | bytes) else sys.modules["ast"].unparse(source)
            self._sources[id(code)] = code, text
        return code

    def _origin(self, code: object, caller: FrameType) -> Origin | None:
        setup = self._setup
        if isinstance(code, str | bytes):
            return self._of_text(code) if setup.is_own(caller) or _has_marker(code) else None
        if not isinstance(code, CodeType):
            return None
        file, compiled = code.co_filename, self._sources.get(id(code))
        if not file.startswith(_LIBRARIES) or file.startswith(setup.own):
            real = _resolved(setup, file)
            if path := _path_of(setup, real):
                return Origin(compiled[1], path, code) if compiled else Origin(read(file), path)
            written = real.startswith(setup.own[0]) and os.path.isfile(file)
            if written and os.stat(file).st_mtime != LONG_AGO and not compiled:
                return self._of_text(read(file))
        return self._of_text(compiled[1]) if compiled else None

    def _of_text(self, source: str | bytes) -> Origin | None:
        if path := _path_with(self._setup, source):
            return Origin(source, path)
        wanted = _skeleton(source)
        for folder in (self._setup.program, *self._setup.own[1:]):
            for place, _, names in os.walk(folder):
                for file in (f"{place}/{name}" for name in names if name.endswith(".py")):
                    given = folder != self._setup.program or os.stat(file).st_mtime == LONG_AGO
                    try:
                        if given and wanted in _skeleton(read(file)):
                            return None
                    except OSError:
                        pass  # The sandbox keeps it closed.
        return Origin(source, "")


def main_program(setup: Setup) -> Origin | None:
    """Returns what this interpreter was started to run, if that is the candidate."""
    if sys.argv[0] == "-c":
        source: str | bytes = sys.orig_argv[-len(sys.argv)]
    elif os.path.isfile(sys.argv[0]):
        source = read(sys.argv[0])
    else:
        return None
    path = _path_of(setup, _resolved(setup, sys.argv[0])) or _path_with(setup, source)
    ours = os.path.isfile(sys.argv[0]) and os.stat(sys.argv[0]).st_mtime == LONG_AGO
    return Origin(source, path) if path or (_has_marker(source) and not ours) else None


def _resolved(setup: Setup, file: str) -> str:
    """Resolving is slow, and the usual name of a candidate's file needs none."""
    return file if _path_of(setup, file) else os.path.realpath(file)


def _path_of(setup: Setup, file: str) -> str:
    """Returns which of the candidate's files this is, or ""."""
    path = file.removeprefix(f"{setup.program}/")
    return path if path in setup.paths else ""


def _path_with(setup: Setup, source: str | bytes) -> str:
    """Returns which of the candidate's files has this text, however it was decoded, or ""."""
    wanted = _skeleton(source)
    return next((p for p in setup.paths if _skeleton(read(f"{setup.program}/{p}")) == wanted), "")


def _has_marker(source: object) -> bool:
    if isinstance(source, str):
        return MARKER in source
    return isinstance(source, bytes) and MARKER.encode() in source


def _skeleton(source: str | bytes) -> bytes:
    """Keeps what no decoding or change of line endings can alter."""
    data = source.encode(errors="ignore") if isinstance(source, str) else source
    return data.translate(None, _NOT_VISIBLE_ASCII)
