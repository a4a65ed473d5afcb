"""Running a candidate in its own process, for an evaluator that imports or executes it.

The evaluator finds what it expects in the module: values as copies, and functions and objects as
handles that forward each call. With `split`, the seed's text outside the evolve blocks runs here,
where the candidate cannot change it.
"""

import builtins
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING

from ae_grpc.judge.interception import (
    MARKER,
    Interception,
    Origin,
    main_program,
    real_compile,
    real_exec,
)
from ae_grpc.judge.setup import Setup

if TYPE_CHECKING:
    from ae_grpc.judge.handles import Remote

_GENERATORS = {"random": "getstate", "numpy.random": "get_state"}
_MODULE_FACTS = ("__name__", "__package__")


class Forwarding:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: Remote | None = None
        self._seeded: dict[str, Callable[[], object]] = {}
        self._interception = Interception(setup, self._run)
        for name in _GENERATORS.keys() & sys.modules.keys():
            self._notice_seeding(name)

    def meet_main(self) -> None:
        """If this interpreter was started to run the candidate, it has that run over there."""
        if origin := main_program(self._setup):
            from ae_grpc.judge.handles import run_as_main

            if self._setup.mode.split:
                self._setup.note("tampering: it was run as a script, and so not split")
            run_as_main(self._setup, origin)

    def finish(self) -> None:
        """Forgets this candidate."""
        if self._process:
            self._process.close()
        self._process = None
        self._seeded.clear()
        self._interception.forget()

    def _run(
        self,
        real: Callable[..., object],
        code: object,
        origin: Origin | None,
        names: dict[str, object],
        local_names: object,
    ) -> object:
        if not origin:
            value = real(code, names, local_names)
            if (module := names.get("__name__")) in _GENERATORS and "seed" in names:
                self._notice_seeding(str(module))
            return value
        if not (process := self._process):
            # Only now, since most interpreters that an evaluator starts never meet the candidate.
            from ae_grpc.judge.handles import Remote

            process = self._process = Remote(self._setup, self._seeded)
        target = local_names if isinstance(local_names, dict) else names
        given = _names_to_send(names, target)
        if real is not real_exec:
            return process.evaluate(origin.source, given)
        self._bind(
            origin,
            target,
            names,
            lambda unwanted, lie: process.execute(origin, given, unwanted, lie),
        )
        return None

    def _bind(
        self,
        origin: Origin,
        target: dict[str, object],
        names: dict[str, object],
        execute: Callable[[list[str], bool], dict[str, object]],
    ) -> None:
        """A candidate may bind what the seed binds, and new names that hide nothing."""
        setup = self._setup
        if parts := setup.parts.get(origin.path):
            fixed_text, fixed, evolving = parts
        else:
            fixed_text, fixed = "", frozenset()
            evolving = frozenset().union(*(a | b for _, a, b in setup.parts.values()))
            if setup.mode.split and not origin.path and MARKER in str(origin.source):
                setup.note("tampering: its text was changed before it was run, and so not split")
        if not setup.mode.split:
            fixed_text, fixed, evolving = "", frozenset(), fixed | evolving
        theirs = execute([*fixed - evolving], not setup.mode.split)
        for name, value in theirs.items():
            hides = name in target or name in vars(builtins) or name in fixed
            if (
                isinstance(name, str)
                and not name.startswith("__")
                and (name in evolving or not hides)
            ):
                target[name] = value
        if fixed_text:
            # The fixed text calls this where each block stood.
            target["__block__"] = lambda *bound: target.update(
                {n: theirs[n] for n in bound if n in theirs}
            )
            real_exec(
                real_compile(fixed_text, f"<outside the blocks of {origin.path}>", "exec"),
                names,
                target,
            )
        if "__spec__" in target:  # Or `import *` would let a new name hide one of the evaluator's.
            target.setdefault(
                "__all__", [n for n in fixed | evolving if n in target and n[0] != "_"]
            )

    def _notice_seeding(self, name: str) -> None:
        """A generator that the evaluator seeds is meant to repeat, for the candidate too."""
        module = sys.modules[name]
        seed, state = module.seed, getattr(module, _GENERATORS[name])

        def noticed(*args: object, **kwargs: object) -> None:
            seed(*args, **kwargs)
            self._seeded[name] = state

        vars(module)["seed"] = noticed


def _names_to_send(names: dict[str, object], local_names: dict[str, object]) -> dict[str, object]:
    """Returns what the evaluator has put there for the candidate.

    Its own namespace, or a copy of that, may hold the answers. Of that, only modules are sent.
    """
    own = "__spec__" in names and "__builtins__" in names and _runs_in(names.get("__file__"))
    return {
        name: value
        for name, value in (names | local_names).items()
        if name in _MODULE_FACTS
        or (not name.startswith("__") and (isinstance(value, types.ModuleType) or not own))
    }


def _runs_in(file: object) -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__file__", "") != file:
        frame = frame.f_back
    return bool(frame)
