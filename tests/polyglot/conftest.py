"""Services that are built outside the repository as the manual says, after `make clients`."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.polyglot.scripted import Relay, Sidecar
from tests.support import loop, proxies
from tests.support.manual import ROOT, snippets

SERVICES = ROOT / "tests/polyglot/services"
SOURCES = {"go": "main.go", "node": "service.ts", "python": "service.py"}
# Before any test has moved HOME, where the Go and npm caches are.
_BUILD_ENVIRONMENT = os.environ | {
    "GOPROXY": "off",
    "npm_config_prefer_offline": "true",
    "npm_config_audit": "false",
}


def _run(script, folder):
    subprocess.run(["bash", "-ec", script], cwd=folder, env=_BUILD_ENVIRONMENT, check=True)


def _installation(word):
    (script,) = (each for each in snippets(ROOT / "docs/languages.md", "sh") if word in each)
    return script


def _build_go(folder, source):
    # A copy, so that the module can lean on nothing else in the repository.
    shutil.copytree(ROOT / "clients/go", folder.parent / "ae-grpc/clients/go")
    (folder / "main.go").write_text(source)
    shutil.copy(ROOT / "clients/go/go.sum", folder)  # In place of the checksum database.
    _run(f"go mod init service\n{_installation('go mod edit')}\ngo build", folder)
    return [folder / "service"]


def _build_node(folder, source):
    (build := folder.parent / "ae-grpc/build").mkdir(parents=True)
    version = json.loads((ROOT / "clients/node/package.json").read_text())["version"]
    shutil.copy(ROOT / f"build/ae-grpc-client-{version}.tgz", build)
    (folder / "service.ts").write_text(source)
    (folder / "package.json").write_text('{"type": "module"}')
    tsc = f"'{ROOT}/clients/node/node_modules/.bin/tsc' --strict --module nodenext --types node"
    _run(_installation("npm install"), folder)
    _run(f"{tsc} service.ts", folder)
    return ["node", folder / "service.js"]


def _build_python(folder, source):
    (folder / "service.py").write_text(source)
    return [sys.executable, folder / "service.py"]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Builds a service from its language and source, once, and returns its command."""
    builders = {"go": _build_go, "node": _build_node, "python": _build_python}

    @functools.cache
    def command(language, source):
        (folder := tmp_path_factory.mktemp(language) / "service").mkdir()
        return builders[language](folder, source)

    return command


class Service:
    """A worker's process. Its settings come from `env`, which has nothing of Google's."""

    def __init__(self, command, log, **env):
        self._command, self._log, self.process = command, log, None
        self.env = {"PATH": os.environ["PATH"], **env}

    def start(self, experiment="", **options):
        options |= {"experiment": experiment} if experiment else {}
        with self._log.open("w") as log:
            command = [*self._command, json.dumps(options)]
            self.process = subprocess.Popen(command, env=self.env, stderr=log)

    @property
    def said(self):
        return self._log.read_text()

    def ends_with(self, status):
        assert self.process.wait(25) == status, self.said

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(lease=1.5)


@pytest.fixture
def relay(proxy):
    with loop.entered(Relay(proxy.endpoint.address).serving()) as server:
        yield server


@pytest.fixture
def sidecar(tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "sidecar"  # A test's own folder has too long a name.
    with loop.entered(Sidecar(socket).serving()) as server:
        yield server


@pytest.fixture
def service(language, build, tmp_path, relay, sidecar):
    command = build(language, (SERVICES / SOURCES[language]).read_text())
    env = {
        "AE_PROXY": relay.address,
        "AE_PROXY_TOKEN": proxies.TOKEN,
        "AE_SIDECAR": sidecar.address,
    }
    with contextlib.closing(Service(command, tmp_path / "log", **env)) as each:
        yield each
