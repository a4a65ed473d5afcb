"""Confining with Landlock, from its first version. Seccomp covers what a version lacks."""

import os
from pathlib import Path

from ae_grpc.sandbox import landlock, linux
from ae_grpc.sandbox.backend import SHARED_MEMORY, Backend, Brief
from ae_grpc.sandbox.grants import grants_for
from ae_grpc.sandbox.linux import succeeds_in_a_child
from ae_grpc.sandbox.restrictions import LandlockRestrictions
from ae_grpc.sandbox.seccomp import Duty, Filter

# What the filter has to see to before each version of Landlock.
_DUTY_BEFORE = {2: Duty.MOVES, 3: Duty.TRUNCATION, 5: Duty.OPEN_MODES, 6: Duty.SIGNALS}
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 1 << 14, 1 << 19


class LandlockBackend(Backend):
    def __init__(self, brief: Brief) -> None:
        """The first gives this process a /dev/shm of its own, which later ones use only by name."""
        access, rules = brief.access, landlock.Ruleset()
        self.name = f"Landlock (version {rules.version}) and seccomp"
        duties = Duty.METADATA | Duty.SCHEDULING
        for version, duty in _DUTY_BEFORE.items():
            if rules.version < version:
                duties |= duty
        self.restrictions = restrictions = LandlockRestrictions(
            Filter(duties, network=access.network), rules, access.gpu
        )
        if not succeeds_in_a_child(restrictions.bind_parent, *restrictions.child_steps()):
            os.close(rules.descriptor)
            raise RuntimeError("the kernel refused its rules, or a seccomp listener")
        for path, rights in grants_for(access):
            rules.allow(path, rights)
        rules.allow(brief.workspace, landlock.WRITE)
        for each in brief.channels:
            rules.allow(each, landlock.READ if each.is_file() else landlock.SEND)
        self.writable, self.gaps = [brief.workspace, *access.write], []
        in_use = (*self.writable, *access.read, *access.folders)
        self._own_memory = (
            brief.first
            and not any(each.is_relative_to(SHARED_MEMORY) for each in in_use)
            and _mount_own_shared_memory(brief.memory_mb)
        )
        if self._own_memory:
            self.writable.append(SHARED_MEMORY)
        elif brief.first:
            self.gaps.append(f"leave files in {SHARED_MEMORY}, or use one whose name it knows")
        rules.allow(SHARED_MEMORY, landlock.WRITE if self._own_memory else landlock.USE_BY_NAME)

    def command(self, parent: list[str]) -> list[str]:
        return parent

    def parent_id(self, started: int) -> int:
        return started

    def shared_memory(self, parent: int) -> Path | None:
        return SHARED_MEMORY if self._own_memory else None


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
        linux.call("mount", b"none", bytes(SHARED_MEMORY), b"tmpfs", 0, b"size=%dm" % size_mb)

    # Some systems refuse halfway, and there is no way back out of a namespace.
    if possible := succeeds_in_a_child(mount):
        mount()
    return possible
