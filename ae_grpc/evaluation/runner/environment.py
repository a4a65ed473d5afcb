"""The variables with which the keeper and its warm parents start, until a candidate can run."""

import os
import sys

# Or each child would look up, for itself, every function of the C library that it first calls.
_BIND_NOW = "LD_BIND_NOW"
# Some installers compile nothing, and a library that only these import would never get its cache.
_NO_BYTECODE = "PYTHONDONTWRITEBYTECODE"


def for_starting(environment: dict[str, str]) -> dict[str, str]:
    """Bytecode is written only if this process writes it too."""
    return environment | {_BIND_NOW: "1", _NO_BYTECODE: "1" * sys.dont_write_bytecode}


def settle_on(environment: dict[str, str]) -> None:
    """Undoes that, in the process that has started with it."""
    for name in (_BIND_NOW, _NO_BYTECODE):
        del os.environ[name]
        if name in environment:
            os.environ[name] = environment[name]
    sys.dont_write_bytecode = bool(environment.get(_NO_BYTECODE))
