"""Filling the interpreter's caches in the spawner, or each child would fill a copy of its own."""

import marshal
import signal
import socket
import sys

from ae_grpc.judge import plain
from ae_grpc.judge.responder import Responder

_TIMES = 10  # Python specialises a function after some calls.
_MODULE = "_rehearsal"
_SOURCE = "import sys\nx = 1.5\ndef f(*args): return args\nclass C: pass"


def rehearse() -> None:
    """Serves the usual requests, with the usual kinds of value."""
    values: list[object] = [1, 1.5, "", (1,), {"": [1]}]
    if numpy := sys.modules.get("numpy"):
        values += [numpy.zeros((2, 2)), numpy.float64(1)]
    code = marshal.dumps(compile(_SOURCE, "<rehearsal>", "exec"))
    loading: list[object] = [[[], False, 1.0], _SOURCE, "", {"__name__": _MODULE}, [], True]
    function = object()  # It stands for the first object that the first answer refers to.
    requests = [[1, "exec", *loading, code], [2, "exec", *loading, b""]]
    requests += [[3, "call", function, values, {}]]
    for _ in range(_TIMES):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for request in requests:
                plain.send(ours, request, lambda _: ["handle", (1, 0)])
            ours.shutdown(socket.SHUT_WR)
            Responder(theirs).serve()
    del sys.modules[_MODULE]
    signal.signal(signal.SIGINT, signal.default_int_handler)
