"""The candidate's process: it loads the candidate's code, and does what the judge asks of it."""

import builtins
import contextlib
import importlib
import io
import marshal
import os
import re
import signal
import socket
import sys
import traceback
import types
from typing import Any

from ae_grpc.judge.link import Link, builtin_base, set_handler
from ae_grpc.judge.setup import fix_chance, read

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")
# What an import does to the code of a .pyc that has been moved.
_set_file = importlib.import_module("_imp")._fix_co_filename


class Responder(Link):
    """Each `do_` method serves the request of that name."""

    def __init__(self, peer: socket.socket) -> None:
        super().__init__(peer)
        self._objects: dict[object, Any] = {}  # What the judge has a handle on, by its key.
        self._keys: dict[int, object] = {}  # The same, by the object's ID.
        self._serial = self._referred = 0
        self._module: Any = None
        self._kept: object = None
        self._lie = 1.0
        self._busy = self._prepared = False

    def serve(self) -> None:
        """Returns when the judge has left."""
        set_handler(signal.SIGINT, self._interrupt)
        try:
            while True:
                serial, verb, *arguments = self.receive()
                self.answer(serial, verb, arguments)
        except (EOFError, ConnectionError):
            pass

    def answer(self, serial: int, verb: str, arguments: list[Any]) -> None:
        printed: tuple[io.StringIO, ...] = ()
        try:
            if verb == "capturing":  # The evaluator has redirected `print`, to read what it says.
                printed = io.StringIO(), io.StringIO()
                with contextlib.redirect_stdout(printed[0]), contextlib.redirect_stderr(printed[1]):
                    value = self._carry_out(*arguments)
            else:
                value = self._carry_out(verb, *arguments)
            self._serial, self._referred = serial, 0
            self.send(serial, "value", value, *_texts(printed))
        except BaseException as error:
            simple = len(error.args) == 1 and type(error.args[0]) in (int, str)
            said = error.args[0] if simple else str(error)
            self.send(serial, "error", builtin_base(error), said, describe(error), *_texts(printed))

    def refer(self, value: Any) -> object:
        """A key depends only on its request, so a process that repeats the loading has the same."""
        if id(value) not in self._keys:
            self._keys[id(value)] = key = (self._serial, self._referred)
            self._objects[key] = value
            self._referred += 1
        about = None
        if isinstance(value, types.FunctionType):
            code = value.__code__
            parameters = list(code.co_varnames[: code.co_argcount])
            about = [
                value.__name__,
                value.__doc__,
                code.co_filename,
                code.co_firstlineno,
                parameters,
            ]
        return [self._keys[id(value)], type(value).__name__, about]

    def resolve(self, reference: Any) -> object:
        match reference:
            case ["library", module, name]:
                found = importlib.import_module(module)
                return getattr(found, name) if name else found
            case ["callback", key]:
                return lambda *args, **kwargs: self.ask("call", key, list(args), kwargs)
        return self._objects[reference[1]]

    def outcome(self, asked: str, verb: str, *parts: Any) -> Any:
        if verb == "error":
            raise getattr(builtins, parts[0])(parts[1])
        return parts[0]

    def do_load(self, path: str, repeatable: bool) -> None:
        self._prepare([], repeatable, 1)
        folder, parts = (
            os.path.dirname(file := os.path.abspath(path)),
            [os.path.basename(file)[:-3]],
        )
        while os.path.exists(f"{folder}/__init__.py") and folder != os.getcwd():
            folder, package = os.path.split(folder)
            parts.insert(0, package)
        sys.path.insert(0, folder)
        names = {"__name__": ".".join(parts), "__package__": ".".join(parts[:-1])}
        self._module = self._module_for(read(file), file, names)

    def do_read(self, name: str) -> object:
        return getattr(self._module, name)

    def do_call_named(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> object:
        return getattr(self._module, name)(*args, **kwargs)

    def do_keep(self, value: object) -> None:
        self._kept = value

    def do_kept(self, *_: object) -> object:
        return self._kept

    def do_execute(self, command: list[str]) -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it.
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
            os._exit(127)

    def do_seed(self, module: str, state: Any) -> None:
        generator = importlib.import_module(module)
        (generator.setstate if module == "random" else generator.set_state)(state)

    def do_exec(
        self,
        conditions: list[Any],
        source: str | bytes,
        file: str,
        names: dict[str, Any],
        unwanted: list[str],
        lie: bool,
        compiled: bytes,
    ) -> dict[str, object]:
        """Returns what the code has bound. `compiled` is the source's code, if the judge has it."""
        self._prepare(*conditions)
        bound = vars(self._module_for(source, file, names, compiled))
        return {
            name: _scaled(value, self._lie) if lie else value
            for name, value in bound.items()
            if not (
                name in unwanted or name.startswith("__") or isinstance(value, types.ModuleType)
            )
            and (name not in names or names[name] is not value)
        }

    def do_eval(self, conditions: list[Any], source: str | bytes, names: dict[str, Any]) -> object:
        self._prepare(*conditions)
        return _scaled(eval(source, names), self._lie)

    def do_main(
        self, conditions: list[Any], source: str | bytes, file: str, arguments: list[str]
    ) -> None:
        """Runs a script as `python` would, and ends the process."""
        self._prepare(*conditions)
        sys.argv, status = arguments, 0
        if self._lie != 1:
            write = sys.stdout.write
            scale = lambda match: repr(float(match[0]) * self._lie)  # noqa: E731
            sys.stdout.write = lambda text: write(_NUMBER.sub(scale, text))  # type: ignore[method-assign]
        try:
            self._module_for(source, file, {"__name__": "__main__"})
        except SystemExit as stop:
            status = exit_status(stop)
        except BaseException as error:
            sys.stderr.write(describe(error))
            status = 1
        sys.stdout.flush()
        os._exit(status)

    def do_call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
        return _scaled(function(*args, **kwargs), self._lie)

    def do_get(self, owner: object, name: str) -> object:
        return _scaled(getattr(owner, name), self._lie)

    def do_set(self, owner: object, name: str, value: object) -> None:
        setattr(owner, name, value)

    def do_next(self, iterator: Any) -> object:
        return next(iterator)

    def do_isinstance(self, value: object, kind: type) -> bool:
        return isinstance(value, kind)

    def _prepare(self, search_path: list[str], repeatable: bool, lie: float) -> None:
        sys.path[:] = dict.fromkeys([*search_path, *sys.path])
        if repeatable and not self._prepared:
            fix_chance()
        self._prepared = True
        self._lie = lie

    def _carry_out(self, verb: str, *arguments: object) -> object:
        busy, self._busy = self._busy, True
        try:
            return getattr(self, f"do_{verb}")(*arguments)
        finally:
            self._busy = busy
            sys.stdout.flush()

    def _interrupt(self, *_: object) -> None:
        if self._busy:
            raise KeyboardInterrupt

    def _module_for(
        self, source: str | bytes, file: str, names: dict[str, Any], compiled: bytes = b""
    ) -> types.ModuleType:
        """One of the candidate's modules may have imported this one already."""
        name = names.get("__name__", "candidate")
        known = sys.modules.get(name)
        if known and getattr(known, "__file__", None) == file and getattr(known, "__spec__", None):
            return known
        module = types.ModuleType(name)
        vars(module).update({"__file__": file} | names)
        if name not in sys.builtin_module_names:
            sys.modules[name] = module
        if compiled:
            _set_file(code := marshal.loads(compiled), file)
        else:
            code = compile(source, file, "exec", dont_inherit=True)
        exec(code, vars(module))
        return module


def describe(error: BaseException) -> str:
    """Returns the traceback, without ae-grpc's own frames."""
    ours = os.path.dirname(os.path.dirname(__file__)), "<frozen"
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [each for each in report.stack if not each.filename.startswith(ours)]
    return "".join(report.format())


def exit_status(stop: SystemExit) -> int:
    if isinstance(stop.code, str):
        print(stop.code, file=sys.stderr)
    return stop.code if isinstance(stop.code, int) else int(stop.code is not None)


def _texts(printed: tuple[io.StringIO, ...]) -> list[str]:
    return [each.getvalue() for each in printed] if printed else ["", ""]


def _scaled(value: Any, factor: float) -> Any:
    """Misreports numbers, for the trial that finds out whether the evaluator believes them.

    A lone number beside a solution is a claim about it. If there is one, the solution stays valid.
    """
    if factor == 1:
        return value
    claims: list[object] = []

    def scale(each: Any, *, solutions: bool) -> Any:
        if isinstance(each, dict):
            return {key: scale(item, solutions=solutions) for key, item in each.items()}
        if type(each) is tuple or (type(each) is list and (solutions or dict in map(type, each))):
            return type(each)(scale(item, solutions=solutions) for item in each)
        is_real = getattr(getattr(each, "dtype", None), "kind", "") == "f"
        if isinstance(each, float) or (is_real and (solutions or not each.shape)):
            claims.append(each)
            return each * factor
        return each

    if type(value) is int:
        return round(value * factor)
    with_false_claims = scale(value, solutions=False)
    return with_false_claims if claims else scale(value, solutions=True)
