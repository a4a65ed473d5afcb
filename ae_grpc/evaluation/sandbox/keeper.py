"""The keeper: it takes a plan and then jobs on stdin, and cleans up when that closes."""

import os
import signal
import socket
import sys
from pathlib import Path

from ae_grpc.evaluation.sandbox import channel, linux
from ae_grpc.evaluation.sandbox.confinement import Confinement
from ae_grpc.evaluation.sandbox.plan import Fault, Lost, Outcome
from ae_grpc.evaluation.sandbox.processes import kill_all
from ae_grpc.evaluation.sandbox.supervisor import ForkerLostError, Supervisor
from ae_grpc.evaluation.sandbox.workspace import Workspace, remove


def serve(root: Path, worker: socket.socket) -> Fault | Lost:
    """Returns only to say why it cannot go on."""
    (plan, _), (job, _) = channel.receive(worker), channel.receive(worker)
    try:
        confinement = Confinement(plan, plan.access, root) if plan.access else None
    except (OSError, RuntimeError) as error:
        remedy = "Add --no-sandbox to run candidates with all of your access."
        return Fault(f"This system cannot confine candidates: {error}", remedy)
    try:
        space = Workspace(root, plan.layout)
        supervisor = Supervisor(plan, space.places, confinement)
        # From here on there may be a candidate to kill, so only the end of stdin ends this process.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            space.lay_out(job)
            status, exceeded, tail = supervisor.run(job)
            text = tail.decode(errors="replace").replace(f"{space.places.program}/", "").strip()
            channel.send(worker, Outcome(status, exceeded, text, space.read_report()))
            space.clear()
            if confinement:
                confinement.clear_shared_memory()
            job, _ = channel.receive(worker)
    except ForkerLostError as error:
        return Lost(error.status)
    except ConnectionError:
        raise
    except OSError as error:
        return Fault(f"Cannot run a candidate: {error}.")


def main() -> None:
    root, worker = Path(sys.argv[1]), socket.socket(fileno=os.dup(0))
    linux.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        channel.send(worker, serve(root, worker))
    except ConnectionError:
        pass  # The worker has gone, or has no more use for this process.
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_all()
        remove(root)
    os._exit(0)  # The worker is waiting.


if __name__ == "__main__":
    main()
