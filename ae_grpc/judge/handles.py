"""The candidate's functions and objects, as if it shared the evaluator's process."""

import contextlib
import marshal
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from ae_grpc.judge.interception import Origin
from ae_grpc.judge.process import (
    CandidateError,
    EndedError,
    NotPlainError,
    Process,
    builtin_error,
    end_like,
)
from ae_grpc.judge.setup import Setup

_KEY = "_ae_key"
# With these a handle could pose as a number or a container, and answer differently each time.
_REFUSED = """add radd sub rsub mul rmul truediv rtruediv floordiv pow matmul neg abs round
    lt le gt ge float int index getitem contains array await enter reduce_ex""".split()  # noqa: SIM905


class Remote:
    """The process that runs all of the candidate's code for one of the judge's processes."""

    def __init__(self, setup: Setup, seeded: dict[str, Callable[[], object]]) -> None:
        self.setup = setup
        self.callbacks: dict[object, Callable[..., object]] = {}
        self.attributes: dict[object, object] = {}  # Read since the last call.
        self._seeded = seeded
        self._loading: list[tuple[int, tuple[object, ...]]] = []
        self._process, self._owner = _Forwarded(self), os.getpid()

    def close(self) -> None:
        self._process.close()

    def execute(
        self, origin: Origin, names: dict[str, object], unwanted: list[str], lie: bool
    ) -> dict[str, object]:
        setup = self.setup
        file = f"{setup.twin}/{origin.path}" if origin.path else "<string>"
        if origin.path.endswith("__init__.py"):
            names["__path__"] = [os.path.dirname(file)]
        serial = self._process.next_serial()
        source, compiled = ("", marshal.dumps(origin.code)) if origin.code else (origin.source, b"")
        request = _conditions(setup), source, file, names, unwanted, lie, compiled
        bound = self.ask("exec", *request, serial=serial)
        self._loading.append((serial, request))
        return dict(bound)

    def evaluate(self, source: str | bytes, names: dict[str, object]) -> object:
        return self.ask("eval", _conditions(self.setup), source, names)

    def ask(self, verb: str, *arguments: object, serial: int = 0) -> Any:
        if self._owner != os.getpid():  # After a fork, each process needs a candidate of its own.
            self._process, self._owner = _Forwarded(self), os.getpid()
            for number, given in self._loading:
                while self._process.next_serial() < number:
                    pass
                self._process.ask("exec", *given, serial=number)
        while self._seeded:
            module, state = self._seeded.popitem()
            self._process.ask("seed", module, state())
        if verb != "get":
            self.attributes.clear()
        if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            verb, arguments = "capturing", (verb, *arguments)
        try:
            return self._process.ask(verb, *arguments, serial=serial)
        except StopIteration:
            if "next" in (verb, arguments[0]):
                raise
            # It would end the evaluator's own loop early, without a word.
            raise RuntimeError("The candidate raised StopIteration.") from None


class _Forwarded(Process):
    """Passes on whatever happens there as if it had happened here."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote.setup)
        self._remote = remote

    def refer(self, value: Any) -> object:
        if isinstance(value, Handle | types.FunctionType) and _KEY in vars(value):
            return ["handle", vars(value)[_KEY]]
        is_module = isinstance(value, types.ModuleType)
        module = value if is_module else sys.modules.get(getattr(value, "__module__", ""))
        name = "" if is_module else getattr(value, "__name__", "?")
        file = getattr(module, "__file__", None) or ""
        ours = file.startswith(self.setup.own) or getattr(module, "__name__", "") == "__main__"
        if module and not ours and (is_module or getattr(module, name, None) is value):
            return ["library", module.__name__, name]
        if callable(value):
            self._remote.callbacks[id(value)] = value
            return ["callback", id(value)]
        return super().refer(value)

    def resolve(self, reference: Any) -> object:
        key, kind, about = reference
        handle = Handle(self._remote, key, str(kind)[:100])
        return _as_function(handle, *about) if about else handle

    def callback(self, key: object) -> Callable[..., object]:
        return self._remote.callbacks[key]

    def outcome(self, asked: str, verb: str, *parts: Any) -> Any:
        sys.stdout.write(str(parts[-2]))
        sys.stderr.write(str(parts[-1]))
        if verb == "value":
            return parts[0]
        kind, said = builtin_error(parts[0]), parts[1] if type(parts[1]) is int else str(parts[1])
        error: BaseException = RuntimeError(said)
        with contextlib.suppress(TypeError):  # A few take more than a message.
            error = kind(said) if said != "" else kind()
        error.add_note(f"In the candidate's process:\n{str(parts[2]).strip()}")
        raise error

    def failure(self, error: CandidateError) -> BaseException:
        if isinstance(error, EndedError):
            end_like(error.status or 1)  # As it would have, had the candidate run here.
        self.setup.note(f"{error.reason}")
        print(error, file=sys.__stderr__, flush=True)
        return error


class Handle:
    """An object of the candidate's. It can be called and iterated, and its attributes read."""

    def __init__(self, remote: Remote, key: object, kind: str) -> None:
        vars(self).update({"_ae_remote": remote, _KEY: key, "_ae_kind": kind})

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self._ae_remote.ask("call", self, list(args), kwargs)

    def __getattr__(self, name: str) -> Any:
        """Between two calls an attribute keeps its value, so what was checked is what is scored."""
        if name.startswith("__"):
            raise AttributeError(name)
        remote, key = self._ae_remote, (self._ae_key, name)
        if key not in remote.attributes:
            remote.attributes[key] = remote.ask("get", self, name)
        return remote.attributes[key]

    def __setattr__(self, name: str, value: object) -> None:
        self._ae_remote.ask("set", self, name, value)

    def __iter__(self) -> "Handle":
        return self

    def __next__(self) -> Any:
        return self._ae_remote.ask("next", self)

    def __len__(self) -> int:
        """`list` asks every iterator for this, and carries on without."""
        raise TypeError(f"The candidate's {self._ae_kind} is not plain data, and has no length.")

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Handle) and self._ae_remote.ask("isinstance", value, self) is True

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<the candidate's {self._ae_kind}>"

    def _ae_refuse(self, *_: object, **__: object) -> NoReturn:
        error = NotPlainError(f"The evaluator computed with its {self._ae_kind}.")
        self._ae_remote.setup.note(error.reason)
        raise error


for _name in _REFUSED:
    setattr(Handle, f"__{_name}__", Handle._ae_refuse)


def _as_function(
    handle: Handle, name: str, doc: object, file: str, line: int, parameters: list[str]
) -> Callable[..., Any]:
    """Returns a real function, in which `inspect` finds the candidate's source and parameters."""

    def forward(*args: object, **kwargs: object) -> Any:
        return handle(*args, **kwargs)

    setup = handle._ae_remote.setup
    path = str(file).removeprefix(f"{setup.twin}/")
    shape = (lambda: None).__code__.replace(
        co_name=name,
        co_filename=f"{setup.program}/{path}" if path in setup.paths else "<string>",
        co_firstlineno=line,
        co_argcount=len(parameters),
        co_nlocals=len(parameters),
        co_varnames=tuple(parameters),
        co_freevars=(),
    )
    forward.__name__ = forward.__qualname__ = name
    forward.__doc__ = doc if isinstance(doc, str) else None
    vars(forward).update({"__wrapped__": types.FunctionType(shape, {}), _KEY: handle._ae_key})
    return forward


def run_as_main(setup: Setup, origin: Origin) -> None:
    """Has the candidate run as a script with this process's streams, and ends as it does."""
    process = Process(setup, [0, 1, 2])
    file = f"{setup.twin}/{origin.path or 'script.py'}"
    process.send(0, "main", _conditions(setup), origin.source, file, sys.argv)
    end_like(process.wait()[0])


def _conditions(setup: Setup) -> list[object]:
    """Returns the arguments of `Responder._prepare`."""
    inside = (each for each in map(os.path.abspath, sys.path) if each.startswith(setup.program))
    search_path = [setup.twin + each.removeprefix(setup.program) for each in inside]
    return [search_path, setup.mode.repeatable, setup.mode.lie]
