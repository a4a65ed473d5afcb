"""The sandbox as a whole: prepared once by the keeper, and entered by each child."""

import os
import socket
import sys
from pathlib import Path

from ae_grpc.evaluation.sandbox import landlock, linux
from ae_grpc.evaluation.sandbox.broker import Broker
from ae_grpc.evaluation.sandbox.grants import grants_for
from ae_grpc.evaluation.sandbox.plan import Access, Plan
from ae_grpc.evaluation.sandbox.seccomp import Filter
from ae_grpc.evaluation.sandbox.trial import succeeds_in_a_child
from ae_grpc.evaluation.sandbox.workspace import empty

# Where the C library keeps the locks of `multiprocessing`, whatever TMPDIR says.
_SHARED_MEMORY = Path("/dev/shm")
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 1 << 14, 1 << 19


class Confinement:
    def __init__(self, plan: Plan, access: Access, workspace: Path) -> None:
        """Raises `OSError` or `RuntimeError` if this system cannot confine."""
        if sys.platform != "linux":
            raise RuntimeError("it takes Linux.")
        self._gpu = access.gpu
        self._writable = [workspace, *access.write]
        self._rules = landlock.Ruleset()
        self._filter = Filter(network=access.network)
        for path, rights in grants_for(plan, access):
            self._rules.allow(path, rights)
        self._rules.allow(workspace, landlock.WRITE)
        in_use = (*self._writable, *access.read, *access.folders)
        self._own_memory = not any(
            each.is_relative_to(_SHARED_MEMORY) for each in in_use
        ) and _mount_own_shared_memory(plan.memory_mb)
        if self._own_memory:
            self._writable.append(_SHARED_MEMORY)
        self._rules.allow(
            _SHARED_MEMORY, landlock.WRITE if self._own_memory else landlock.USE_BY_NAME
        )
        if not succeeds_in_a_child(self._enforce):
            raise RuntimeError("the kernel refused Landlock or seccomp.")

    def enter(self, handover: socket.socket) -> None:
        """In the child: confines it for good, and hands the keeper the broker's descriptor."""
        if self._gpu:  # CUDA names its threads, and fails if it cannot.
            self._rules.allow(Path("/proc/self/task"), landlock.USE_BY_NAME)
        socket.send_fds(handover, [b"."], [self._enforce()])

    def broker_for(self, handover: socket.socket) -> Broker:
        if not (descriptors := socket.recv_fds(handover, 1, 1)[1]):
            raise OSError("its process could not enter the sandbox")
        return Broker(descriptors[0], self._filter.brokered, self._writable)

    def clear_shared_memory(self) -> None:
        if self._own_memory:
            empty(_SHARED_MEMORY)

    def _enforce(self) -> int:
        linux.drop_privileges()
        self._rules.enforce()
        return self._filter.enforce()


def _mount_own_shared_memory(size_mb: int) -> bool:
    """Gives this process a /dev/shm of its own, if the system lets it, and says whether it did."""
    user, group = os.geteuid(), os.getegid()

    def mount() -> None:
        linux.call("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user else 0))
        if user:
            maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1"}
            for name, text in (maps | {"gid_map": f"{group} {group} 1"}).items():
                Path("/proc/self", name).write_text(text, encoding="ascii")
        linux.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)  # So that it stays ours.
        linux.call("mount", b"none", bytes(_SHARED_MEMORY), b"tmpfs", 0, b"size=%dm" % size_mb)

    # Some systems refuse halfway, and there is no way back out of a namespace.
    if possible := succeeds_in_a_child(mount):
        mount()
    return possible
