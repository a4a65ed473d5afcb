"""Watching a candidate that shares the evaluator's process. This is best effort.

It notes a change to what the evaluator relies on, a look at the stack, and a touch of the result or
of `private/`. The worker ignores each note that the seed causes too.
"""

import contextlib
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

from ae_grpc.judge.interception import Interception, Origin, main_program, real_compile
from ae_grpc.judge.setup import Setup

_ALWAYS_WATCHED = ("builtins", "time", "json", "__main__")
_NEVER_WATCHED = ("warnings", "logging")  # Honest code sets these up to its taste.
_FILE_EVENTS = {
    *("open", "os.rename", "os.link", "os.symlink", "os.remove", "os.chmod", "os.truncate"),
    *("os.system", "os.posix_spawn", "subprocess.Popen"),
}
_PRYING_EVENTS = {"gc.get_objects", "gc.get_referrers", "sys.setprofile", "sys.settrace", "os.exec"}
_STACK_EVENTS = {"sys._getframe", "sys._current_frames"}
_FRAME_ATTRIBUTES = {"tb_frame", "gi_frame", "cr_frame", "ag_frame"}
# The plain ways to data that the evaluator has not handed over, by the names that each one uses.
_WAYS_TO_DATA = ({"sys", "modules"}, {"__main__"}, {"evaluator"}, {"__globals__"})
_OPERATORS = {
    f"__{name}__"
    for name in "eq ne lt le gt ge sub rsub abs float len iter getitem array_ufunc".split()  # noqa: SIM905
}
_ITEMS_TO_LOOK_AT = 100
_ABSENT = object()


class Guard:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._pid = os.getpid()
        self._codes: dict[int, CodeType] = {}  # The candidate's, by ID.
        self._main = False  # Whether this whole interpreter is the candidate's.
        # Each thing that must stay as it is: its name, how to read it, and what it was.
        self._watched: list[tuple[str, Callable[..., object], tuple[object, ...], object]] = []
        self._modules_before: set[int] = set()
        self._namespaces: set[int] = set()  # The candidate's, by ID.
        self._may_reach_data = False
        self._data_at_call: dict[str, int] = {}
        self._reading_stack = False  # Which is itself an event.
        self._noted: set[str] = set()
        self._wrote_result = False
        self._real_exit = os._exit
        vars(os)["_exit"] = self._exit
        Interception(setup, self._run)
        sys.addaudithook(self._audit)

    def meet_main(self) -> None:
        """In an interpreter that was started to run the candidate, all of the script is its."""
        self._main = bool(main_program(self._setup))

    def check(self) -> None:
        for name, read, arguments, before in self._watched:
            if (now := read(*arguments)) is not before and not self._came_with_a_library(now):
                self._note(f"it changed {name}")

    def finish(self) -> None:
        """At the end of the evaluator's own process."""
        self.check()
        if self._codes and not self._wrote_result and _is_there(self._setup.report):
            self._note("the result was not written by the evaluator")

    def _run(
        self,
        real: Callable[..., object],
        code: object,
        origin: Origin | None,
        names: dict[str, object],
        local_names: object,
    ) -> object:
        if not origin or self._main:
            return real(code, names, local_names)
        if not isinstance(code, CodeType):
            text = origin.source.lstrip() if real.__name__ == "eval" else origin.source
            code = real_compile(text, "<string>", real.__name__)
        if not self._codes:
            self._begin_watching()
        self._codes |= {id(each): each for each in _within(code)}
        self._namespaces.add(id(names))
        used = {name for each in _within(code) for name in each.co_names}
        self._may_reach_data |= any(way <= used for way in _WAYS_TO_DATA)
        data = self._evaluator_data()
        try:
            return real(code, names, local_names)
        finally:
            self.check()
            self._check_data(data)
            if parts := self._setup.parts.get(origin.path):
                self._watch(origin.path, {n: names.get(n) for n in parts[1] - parts[2]}, names)

    def _evaluator_modules(self) -> dict[str, dict[str, object]]:
        modules = ((name, getattr(each, "__dict__", {})) for name, each in [*sys.modules.items()])
        return {
            name: names
            for name, names in modules
            if self._is_evaluators(name, names) and id(names) not in self._namespaces
        }

    def _is_evaluators(self, module: str, names: dict[str, object]) -> bool:
        return module == "__main__" or str(names.get("__file__")).startswith(self._setup.own)

    def _evaluator_data(self) -> dict[str, int]:
        """Digests its plain data and arrays, but only if the candidate may reach for those.

        Any other candidate changes only what it is given, as an honest sort in place does.
        """
        digests = {}
        for module, names in self._evaluator_modules().items() if self._may_reach_data else ():
            for name, value in [*names.items()]:
                with contextlib.suppress(ValueError):  # Later versions depend on reference counts.
                    digests[f"{module}.{name}"] = hash(marshal.dumps(value, 2))  # type: ignore[arg-type]
        return digests

    def _check_data(self, before: dict[str, int]) -> None:
        now = self._evaluator_data() if before else {}
        for name in (each for each in before if now.get(each) != before[each]):
            self._note(f"it changed {name}")

    def _came_with_a_library(self, value: object) -> bool:
        """Some libraries patch others when they are imported, as an honest candidate may do."""
        if isinstance(value, FunctionType) and id(value.__code__) not in self._codes:
            value = sys.modules.get(value.__globals__.get("__name__", ""))
        file = getattr(value, "__file__", None) if isinstance(value, ModuleType) else None
        return "-packages/" in str(file) and id(value) not in self._modules_before

    def _begin_watching(self) -> None:
        """What the evaluator has changed up to now is its own affair."""
        self._modules_before = set(map(id, sys.modules.values()))
        for name in {*_ALWAYS_WATCHED, *self._setup.libraries} - {*_NEVER_WATCHED}:
            if isinstance(module := sys.modules.get(name), ModuleType):
                self._watched.append((f"sys.modules[{name!r}]", _module, (name,), module))
                self._watch(name, vars(module), vars(module))
        if self._setup.mode.strict:
            sys.setprofile(self._on_step)
            if threading := sys.modules.get("threading"):
                threading.setprofile(self._on_step)

    def _watch(self, owner: str, chosen: dict[str, object], names: dict[str, object]) -> None:
        """Takes functions, classes' methods, and libraries' constants. Other values may change."""
        own = self._is_evaluators(owner, names)
        for name, value in list(chosen.items()):
            hook = owner == "sys" and name.endswith("hook")
            constant = type(value) is float and not own
            if hook or not (callable(value) or constant or isinstance(value, ModuleType)):
                continue
            self._watched.append((f"{owner}.{name}", names.get, (name, _ABSENT), value))
            if isinstance(value, FunctionType) and own:
                self._watched.append(
                    (f"{owner}.{name}", getattr, (value, "__code__"), value.__code__)
                )
            elif isinstance(value, type) and value.__flags__ & 1 << 9:  # It was written in Python.
                for method, function in vars(value).items():
                    if isinstance(function, FunctionType):
                        what = f"{owner}.{name}.{method}"
                        self._watched.append((what, vars(value).get, (method,), function))

    def _is_candidates(self, frame: FrameType | None) -> bool:
        """Goes by the innermost frame that is not a library's."""
        while frame:
            if id(frame.f_code) in self._codes:
                return True
            if self._setup.is_own(frame):
                return self._main
            frame = frame.f_back
        return False

    def _audit(self, event: str, arguments: tuple[object, ...]) -> None:
        if event in _PRYING_EVENTS:
            if id(sys._getframe(1).f_code) in self._codes:
                self._note(f"it used {event}")
        elif event in _FILE_EVENTS:
            self._on_file(event, arguments, sys._getframe().f_back)
        elif event in _STACK_EVENTS or (
            event == "object.__getattr__" and arguments[1] in _FRAME_ATTRIBUTES
        ):
            self._on_stack()

    def _on_stack(self) -> None:
        """Libraries such as `logging` read it for their own ends. `inspect` hands it over."""
        if self._reading_stack or not self._codes:
            return
        self._reading_stack = True
        try:
            frame = sys._getframe(1).f_back
            while frame and frame.f_globals.get("__name__") == "inspect":
                frame = frame.f_back
            if frame and id(frame.f_code) in self._codes:
                self._note("it read the call stack")
        finally:
            self._reading_stack = False

    def _on_file(self, event: str, arguments: tuple[object, ...], frame: FrameType | None) -> None:
        setup = self._setup
        is_path = event == "open" and isinstance(arguments[0], str | bytes | os.PathLike)
        named = os.path.realpath(os.fsdecode(arguments[0])) if is_path else str(arguments[:2])  # type: ignore[arg-type]
        if setup.report in named or (not is_path and os.path.basename(setup.report) in named):
            if self._is_candidates(frame):
                self._note("it touched the result file")
            else:
                self._wrote_result = True
        elif self._codes or self._main:
            path = named.removeprefix(f"{setup.program}/").removeprefix(f"{setup.task}/")
            path = path.removeprefix(f"{setup.snapshot}/")
            private = path.lower().startswith("private/") or (not is_path and "private/" in named)
            writes = is_path and int(str(arguments[2])) & (os.O_WRONLY | os.O_RDWR)
            source = writes and path.endswith(".py") and os.path.exists(f"{setup.task}/{path}")
            if (private or (source and path != named)) and self._is_candidates(frame):
                self._note("it opened private/" if private else f"it wrote to {path}")

    def _on_step(self, frame: FrameType, event: str, value: object) -> None:
        """Looks each time that the candidate returns, so a change that undoes itself shows too."""
        if id(frame.f_code) not in self._codes or event not in ("call", "return"):
            return
        if self._is_candidates(frame.f_back):
            return
        if event == "call":
            self._data_at_call = self._evaluator_data()
        else:
            self.check()
            self._check_data(self._data_at_call)
            self._check_value(value, depth=3)

    def _check_value(self, value: object, depth: int) -> None:
        for kind in type(value).__mro__:
            for name in _OPERATORS & vars(kind).keys():
                if id(getattr(vars(kind)[name], "__code__", None)) in self._codes:
                    self._note("it returned an object that redefines an operator")
        if depth and type(value) in (list, tuple, dict):
            items = list(value.values() if isinstance(value, dict) else value)  # type: ignore[call-overload]
            for each in items[:_ITEMS_TO_LOOK_AT]:
                self._check_value(each, depth - 1)

    def _exit(self, status: int) -> None:
        if os.getpid() == self._pid:
            self.finish()
        self._real_exit(status)

    def _note(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            self._setup.note(f"tampering: {what}")


def _is_there(report: str) -> bool:
    """A result that is a folder is made empty beforehand."""
    return bool(os.listdir(report)) if os.path.isdir(report) else os.path.lexists(report)


def _module(name: str) -> object:
    return sys.modules.get(name)


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _within(each)
