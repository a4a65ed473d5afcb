"""The keeper: it takes a plan and then jobs on stdin, and cleans up when that closes."""

import contextlib
import gc
import os
import pickle
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from ae_grpc.evaluation.sandbox import child, forms
from ae_grpc.evaluation.sandbox.confinement import Confinement
from ae_grpc.evaluation.sandbox.plan import HEADER, Fault, Job, Outcome, Plan, framed
from ae_grpc.evaluation.sandbox.preload import preload
from ae_grpc.evaluation.sandbox.tree import Tree
from ae_grpc.evaluation.sandbox.workspace import Workspace, remove
from ae_grpc.task.entry import Form


class Keeper:
    def __init__(self, plan: Plan, root: Path, tree: Tree, confinement: Confinement | None) -> None:
        self._plan = plan
        self._tree = tree
        self._confinement = confinement
        self.workspace = Workspace(root, plan)
        own = child.open_descriptors()
        preload(plan)
        for file in plan.entry.files if plan.entry.form is not Form.COMMAND else ():
            with contextlib.suppress(SyntaxError, ValueError):  # The child reports it.
                forms.compiled(str(self.workspace.program / file), (plan.task / file).read_bytes())
        self._inheritance = child.open_descriptors() - own | {0, 1, 2}  # The libraries' files.
        gc.freeze()  # A collection in the child would copy every page.

    def run(self, job: Job) -> Outcome:
        plan, space, confinement = self._plan, self.workspace, self._confinement
        space.lay_out(job)
        output, their_output = os.pipe()
        handover, their_handover = socket.socketpair()
        if not (pid := os.fork()):
            child.main(
                plan, job, space, their_output, their_handover, confinement, self._inheritance
            )
        os.close(their_output)
        their_handover.close()
        with handover:
            broker = confinement.broker_for(handover) if confinement else None
        status, exceeded, tail = self._tree.supervise(pid, output, broker, plan)
        text = tail.decode(errors="replace").replace(f"{space.program}/", "").strip()
        return Outcome(status, exceeded, text, space.read_report())

    def clean_up(self) -> None:
        self.workspace.clear()
        if self._confinement:
            self._confinement.clear_shared_memory()


def serve(root: Path, worker: socket.socket, tree: Tree) -> None:
    plan: Plan = _receive(worker)
    job: Job = _receive(worker)
    try:
        confinement = Confinement(plan, plan.access, root) if plan.access else None
    except (OSError, RuntimeError) as error:
        remedy = "Add --no-sandbox to run candidates with all of your access."
        return worker.sendall(
            framed(Fault(f"This system cannot confine candidates: {error}", remedy))
        )
    keeper = Keeper(plan, root, tree, confinement)
    # From here on there may be a candidate to kill, so only the end of stdin ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        try:
            worker.sendall(framed(keeper.run(job)))
            keeper.clean_up()
        except ConnectionError:
            raise
        except OSError as error:
            return worker.sendall(framed(Fault(f"Cannot run a candidate: {error}.")))
        job = _receive(worker)


def _receive(worker: socket.socket) -> Any:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (chunk := worker.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += chunk
        return data

    return pickle.loads(exactly(*HEADER.unpack(exactly(HEADER.size))))


def main() -> None:
    root, tree = Path(sys.argv[1]), Tree()
    try:
        serve(root, socket.socket(fileno=os.dup(0)), tree)
    except ConnectionError:
        pass  # The worker has gone, or has no more use for this process.
    finally:
        tree.kill()
        remove(root)
    os._exit(0)  # The preloaded libraries have nothing to finish.


if __name__ == "__main__":
    main()
