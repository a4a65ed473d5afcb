import contextlib
import itertools
import json
import os
import subprocess
import sys

import pytest
from hypothesis import settings

from ae_grpc.client.private_proxy import PrivateProxy
from tests.support import loop, proxies, samples
from tests.support.google import Google
from tests.support.model import Model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the chaos test at full length")
    parser.addoption("--system", help="evaluate as on this one of tests/support/systems.py")


@pytest.fixture(autouse=True)
def imitated_system(request, monkeypatch):
    if name := request.config.getoption("--system"):
        from tests.support.systems import keeper_on

        monkeypatch.setattr("ae_grpc.evaluation.local.KEEPER", keeper_on(name))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keeps a test away from the user's state, settings and Google credentials."""
    for name in list(os.environ):
        if name.startswith(("AE_", "GOOGLE_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("AE_STATE_HOME", str(tmp_path / "home"))
    # With a name here, google-auth looks nowhere else, whether or not the file exists.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    # If a token were refused, it would go to Google for another.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    yield
    if (tmp_path / "home" / "local").exists():
        PrivateProxy("local").stop()


@pytest.fixture
def google(tmp_path, request):
    with loop.entered(Google(tmp_path, **getattr(request, "param", {})).serving()) as server:
        yield server


@pytest.fixture
def model():
    with loop.entered(Model().serving()) as server:
        yield server


@pytest.fixture
def no_tuning(monkeypatch):
    """Has the model write every candidate of a proxy in this process."""
    monkeypatch.setattr("ae_proxy.engine.generators._MOST_TUNING", 0)


@pytest.fixture
def cleanup(google):
    """What is put here ends before Google does."""
    with contextlib.ExitStack() as stack:
        yield lambda proxy: stack.enter_context(contextlib.closing(proxy))


@pytest.fixture
def start_proxy(tmp_path, google, cleanup):
    """Starts a proxy in this process, in front of the tests' Google unless told otherwise."""
    folders = (tmp_path / f"state{n}" for n in itertools.count())

    def start(upstream=google.url, options=None, **settings):
        return cleanup(proxies.InProcess(next(folders), upstream, settings, **options or {}))

    return start


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def client(proxy):
    return proxy.client


@pytest.fixture
def process(tmp_path, google, cleanup):
    return cleanup(proxies.Process(tmp_path / "state", google.url))


@pytest.fixture
def task(tmp_path):
    return samples.write_task(tmp_path / "task")


class Ae:
    """The `ae` command, as a process."""

    def __init__(self):
        self.started = []
        self.extra = []  # Options for every `run`.

    def start(self, *arguments, **kwargs):
        arguments = [*arguments, *(self.extra if "run" in arguments else ())]
        command = [sys.executable, "-m", "ae_grpc.client", *map(str, arguments)]
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        self.started.append(subprocess.Popen(command, text=True, **streams | kwargs))
        return self.started[-1]

    def finish(self, process, status=0):
        self.stdout, self.stderr = process.communicate(timeout=100)
        assert process.returncode == status, self.stderr
        assert "Traceback" not in self.stderr or "seed does not score" in self.stderr
        return self.stdout

    def __call__(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def json(self, *arguments, status=0):
        return json.loads(self("--json", *arguments, status=status))


@pytest.fixture
def ae():
    command = Ae()
    yield command
    for each in command.started:
        each.kill()
        each.wait()


@pytest.fixture
def use_proxy(monkeypatch):
    """Points the `ae` command at a proxy."""

    def use(proxy):
        monkeypatch.setenv("AE_PROXY", proxy.endpoint.address)
        monkeypatch.setenv("AE_PROXY_TOKEN", proxy.endpoint.token)
        return proxy

    return use
