"""The chart's own containers finish an experiment, with the user and mounts that it gives."""

import contextlib
import os
import socket

import pytest
import requests

from ae_grpc import Client, Endpoint
from tests.deploy.chart import render
from tests.deploy.cluster_api import ClusterApi
from tests.deploy.node import Node
from tests.support import loop
from tests.support.certificates import write_certificate
from tests.support.loop import eventually
from tests.support.monitoring import Collector
from tests.support.proxies import ENGINE, TOKEN
from tests.support.samples import SEED, config, score, write_task

# An evaluation scores only if it is confined.
CONFINED = """
    import socket
    assert os.getuid() == 10001 and "AE_PROXY_TOKEN_FILE" not in os.environ
    for attempt in (
        lambda: open("/run/ae/proxy/token"),
        lambda: open("/cache/file", "w"),
        lambda: socket.create_connection(("127.0.0.1", 50051)),
    ):
        try:
            attempt()
            result = None
        except PermissionError:
            pass
    if result:
        result = {"fitness": x}
"""


@pytest.fixture(autouse=True)
def own_network():
    """The pods listen on all addresses, at fixed ports."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert (os.geteuid(), interfaces) == (0, ["lo"]), "Run `make test-deploy`, as root."


@pytest.fixture
def api(tmp_path):
    (tmp_path / "api").mkdir()
    with loop.entered(ClusterApi(tmp_path / "api").serving()) as server:
        yield server


@pytest.fixture
def collector():
    with loop.entered(Collector().serving()) as server:
        yield server


def wait_for_probes(container, workload, trusted):
    def passes(probe):
        container.check()
        url = f"{probe['scheme']}://localhost:{ports[probe['port']]}{probe['path']}"
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(url, verify=trusted).ok

    (spec,) = workload["spec"]["template"]["spec"]["containers"]
    ports = {each["name"]: each["containerPort"] for each in spec["ports"]}
    probes = [spec[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    eventually(lambda: all(map(passes, probes)))


def assert_unprivileged(container):
    status = container.status()
    assert status["Uid"] == ["10001"] * 4
    assert {*status["CapEff"], *status["CapPrm"], *status["CapBnd"]} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    assert os.statvfs(container.path("/")).f_flag & os.ST_RDONLY


@pytest.mark.parametrize("login", ["service account", "token"])
def test_a_worker_finishes_an_experiment_confined(
    tmp_path, google, api, collector, cleanup, ae, monkeypatch, login
):
    changes = {
        "proxy": {"upstream": google.url},
        "tracing": {"endpoint": collector.urls["http/protobuf"]},
    }
    if login == "token":
        changes |= {"workers": {"tokenSecret": "ae-worker"}, "oidc": {"issuer": "", "grants": []}}
    resources = render(**changes)
    chain, key = write_certificate(tmp_path, "ae-proxy.ml.svc", also=["localhost"])
    objects = {name: each["data"] for (kind, name), each in resources.items() if "data" in each} | {
        "ae-admin": {"token": TOKEN},
        "ae-google": {"credentials.json": google.credentials.read_text()},
        "ae-tls": dict.fromkeys(["tls.crt", "ca.crt"], chain.read_text())
        | {"tls.key": key.read_text()},
        "kube-root-ca.crt": {"ca.crt": api.certificate.read_text()},
    }
    node, proxy_set = Node(tmp_path, objects, api.issue), resources["StatefulSet", "ae-proxy"]
    proxy = cleanup(node.run(proxy_set))
    wait_for_probes(proxy, proxy_set, chain)
    if login == "token":
        monkeypatch.setenv("AE_PROXY", "localhost:50051")
        monkeypatch.setenv("AE_PROXY_TOKEN", TOKEN)
        monkeypatch.setenv("AE_PROXY_CA_FILE", str(chain))
        objects["ae-worker"] = {"token": ae("proxy", "token", "add", "pool", "--role", "worker")}

    task = write_task(tmp_path / "task", CONFINED)
    worker = cleanup(node.run(resources["Deployment", "ae-worker"], {"/task": task}))
    client = cleanup(Client(Endpoint("localhost:50051", TOKEN, chain), ENGINE))
    name = client.launch_experiment(config(6), SEED, score(1.5), labels={"pool": "pi"}).experiment
    eventually(lambda: worker.check() or len(google.accepted) == 5, timeout=60)
    assert_unprivileged(proxy)
    assert_unprivileged(worker)
    assert {each.name for each in worker.path("/run/ae").glob("*/*")} == {"ca.crt", "token"}
    assert TOKEN not in str(worker.process.environ())

    assert proxy.terminate() == 0  # The next pod finds the volume as this one left it.
    proxy = cleanup(node.run(proxy_set))
    wait_for_probes(proxy, proxy_set, chain)
    summary = client.get_summary(name)
    assert summary.experiment.state == summary.experiment.COMPLETED
    assert (summary.evaluated_count, summary.failed_count) == (5, 0)
    assert worker.terminate() == 0, worker.log.read_text()
    assert {each.service for each in collector.spans} == {"ae-proxy", "ae-worker"}
