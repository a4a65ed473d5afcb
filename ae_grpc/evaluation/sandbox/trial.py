"""Trying out what cannot be undone."""

import contextlib
import os
from collections.abc import Callable


def succeeds_in_a_child(*steps: Callable[[], object]) -> bool:
    if not (pid := os.fork()):
        with contextlib.suppress(BaseException):
            for step in steps:
                step()
            os._exit(0)
        os._exit(1)
    return not os.waitpid(pid, 0)[1]
