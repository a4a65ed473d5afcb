"""Imitations of the systems that people have. Run as a script, this is a keeper on one of them."""

import errno
import functools
import os
import shutil
import subprocess
import sys

import pyseccomp

from ae_grpc.sandbox import landlock

# What seccomp/default.json in moby/profiles withholds from a container without added capabilities,
# of the calls that a sandbox might want.
_NOT_IN_DOCKER = (
    "unshare setns mount umount2 pivot_root fsopen open_tree move_mount mount_setattr "
    "pidfd_getfd kcmp process_madvise bpf keyctl add_key io_uring_setup perf_event_open"
)
_NEW_NAMESPACES = [0x20000, *(1 << bit for bit in range(25, 31))]
_OF_DOCKER = "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+sys_chroot"
_AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]


def _landlock(version):
    version = min(version, landlock.kernel_version())
    landlock.kernel_version = lambda: version


def _no_landlock():
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
    rules.load()


def docker_filter():
    rules, refused = pyseccomp.SyscallFilter(pyseccomp.ALLOW), pyseccomp.ERRNO(errno.EPERM)
    for name in _NOT_IN_DOCKER.split():
        rules.add_rule(refused, name)
    for flag in _NEW_NAMESPACES:
        rules.add_rule(refused, "clone", pyseccomp.Arg(0, pyseccomp.MASKED_EQ, flag, flag))
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    return rules


def _docker():
    _landlock(3)
    docker_filter().load()


def _wsl2():
    """With mirrored networking, its init holds the one seccomp listener that there can be."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.NOTIFY, "acct")
    rules.load()


def _neither():
    _no_landlock()
    _docker()


# Each with the back end that it must get, a command to run under, and what to do first.
SYSTEMS = {
    "native": ("", [], lambda: None),
    "landlock-1": ("Landlock (version 1)", [], functools.partial(_landlock, 1)),
    "docker": (
        "Landlock",
        ["setpriv", f"--bounding-set={_OF_DOCKER}"] * (os.geteuid() == 0),
        _docker,
    ),
    "user": ("", _AS_A_USER, lambda: None),
    "bubblewrap": ("bubblewrap", [], _no_landlock),
    "wsl2": ("bubblewrap", _AS_A_USER, _wsl2),
}


def keeper_on(name):
    """Returns what to put in place of `ae_grpc.evaluation.local.KEEPER`."""
    return [*SYSTEMS.get(name, ("", []))[1], sys.executable, "-P", __file__, name]


def lacking_for(name):
    """Says why this machine cannot stand in for that system, or returns ""."""
    backend, prefix, _ = SYSTEMS[name]
    if backend.startswith("Landlock") and not landlock.kernel_version():
        return "it takes Landlock"
    trial = [*prefix, *["bwrap", "--bind", "/", "/"] * (backend == "bubblewrap"), "true"]
    return f"it takes {trial}" if not shutil.which(trial[0]) or subprocess.call(trial) else ""


if __name__ == "__main__":
    from ae_grpc.evaluation.runner import keeper

    name = sys.argv.pop(1)
    SYSTEMS[name][2]() if name in SYSTEMS else _neither()
    keeper.main()
