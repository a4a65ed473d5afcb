"""Runs a rendered pod as a kubelet would: its command and variables, user, mounts and limits.

The image is this machine's /usr with the Dockerfile's installation, which `make test-deploy` makes.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.loop import eventually
from tests.support.manual import ROOT
from tests.support.systems import docker_filter

_DOCKERFILE = (ROOT / "proxy/Dockerfile").read_text()
_IMAGE_VARIABLES = dict(
    each.split("=") for line in re.findall("(?m)^ENV (.*)", _DOCKERFILE) for each in line.split()
)
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", sys.base_prefix)
_SERVICES = "ae-proxy.ml.svc kubernetes.default.svc"


class Container:
    def __init__(self, runtime, log):
        self._runtime, self.log = runtime, log
        (self.process,) = eventually(lambda: self.check() or psutil.Process(runtime.pid).children())

    def check(self):
        assert self._runtime.poll() is None, self.log.read_text()

    def status(self):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return {name.rstrip(":"): values for name, *values in map(str.split, lines)}

    def path(self, inside):
        return Path(f"/proc/{self.process.pid}/root{inside}")

    def terminate(self):
        """Returns its exit status."""
        self.process.terminate()
        return self._runtime.wait(30)

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self._runtime.wait()


class Node:
    """`objects` has each Secret's and ConfigMap's data by name, and `issue` signs tokens."""

    def __init__(self, folder, objects, issue):
        self._folder, self._objects, self._issue = folder, objects, issue

    def run(self, workload, added_to_image=()):
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        security = pod["securityContext"] | container["securityContext"]
        folder = self._folder / workload["metadata"]["name"]
        folder.mkdir(exist_ok=True)
        (folder / "hosts").write_text(f"127.0.0.1 localhost {_SERVICES}\n")
        (folder / "passwd").write_text("ae:x:10001:10001::/home/ae:/bin/sh\n")
        image = {each: each for each in _SYSTEM} | {"/opt/ae": ROOT / "build/image"}
        image |= {"/etc/hosts": folder / "hosts", "/etc/passwd": folder / "passwd"}
        mounts = [("--ro-bind-try", *each) for each in (image | dict(added_to_image)).items()]
        volumes = {each["name"]: each for each in pod["volumes"]}
        volumes |= {
            c["metadata"]["name"]: {} for c in workload["spec"].get("volumeClaimTemplates", ())
        }
        for each in container["volumeMounts"]:
            source = self._volume(folder / each["name"], volumes[each["name"]], pod)
            mounts.append(
                ("--ro-bind" if each.get("readOnly") else "--bind", each["mountPath"], source)
            )

        command = ["bwrap", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--proc", "/proc"]
        command += ["--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        for option, inside, source in mounts:
            command += ["--dir", Path(inside).parent, option, source, inside]
        command += ["--remount-ro", "/"] * security["readOnlyRootFilesystem"]
        command += ["--chdir", container.get("workingDir", "/")]
        log = folder / "log"
        with tempfile.TemporaryFile() as rules, log.open("a") as output:
            if security["seccompProfile"]["type"] == "RuntimeDefault":
                docker_filter().export_bpf(rules)
                rules.seek(0)
                command += ["--seccomp", str(rules.fileno())]
            runtime = subprocess.Popen(
                [*command, *_as_user(security), *container["command"], *container["args"]],
                env=self._variables(container),
                pass_fds=[rules.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return Container(runtime, log)

    def _variables(self, container):
        # Where the pod names no credentials, this keeps google-auth from searching for any.
        variables = _IMAGE_VARIABLES | {"GOOGLE_APPLICATION_CREDENTIALS": "/absent.json"}
        for each in container["env"]:
            key = each.get("valueFrom", {}).get("secretKeyRef")
            variables[each["name"]] = (
                self._objects[key["name"]][key["key"]] if key else each["value"]
            )
        return variables

    def _volume(self, folder, volume, pod):
        """Root owns it, and the pod's fsGroup may use it."""
        group = pod["securityContext"]["fsGroup"]
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2777 if "emptyDir" in volume else 0o2775)
        if spec := volume.get("secret") or volume.get("projected"):
            for source in spec.get("sources", [{"secret": {"name": spec.get("secretName")}}]):
                for name, text in self._files(source, pod["serviceAccountName"]).items():
                    (folder / name).write_text(text)
                    os.chown(folder / name, 0, group)
                    (folder / name).chmod(spec["defaultMode"])
        return folder

    def _files(self, source, account):
        ((kind, spec),) = source.items()
        if kind == "serviceAccountToken":
            return {spec["path"]: self._issue(account, spec.get("audience"))}
        data = self._objects[spec["name"]]
        return (
            {each["path"]: data[each["key"]] for each in spec["items"]} if "items" in spec else data
        )


def _as_user(security):
    command = ["setpriv", f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}"]
    command += [f"--groups={security['fsGroup']}", "--pdeathsig=KILL"]
    command += ["--no-new-privs"] * (not security["allowPrivilegeEscalation"])
    if security["capabilities"] == {"drop": ["ALL"]}:
        command += ["--bounding-set=-all", "--inh-caps=-all"]
    return command
