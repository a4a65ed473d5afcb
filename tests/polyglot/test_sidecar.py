"""The Go and Node services with the real `ae sidecar`, and so with the sandbox and the judge."""

import math

import pytest

from ae_grpc import Task, make_evaluation, scores_of
from tests.support import samples
from tests.support.manual import ROOT

TASK = ROOT / "examples/task"


@pytest.mark.parametrize("language", ["go", "node"])
@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_a_service_finishes_an_experiment(
    service, client, google, ae, monkeypatch, sidecar, transport
):
    listen = f"{sidecar.address}-real"
    if transport == "tcp":
        listen, service.env["AE_SIDECAR_TOKEN"] = "127.0.0.1:0", "a-secret"
        monkeypatch.setenv("AE_SIDECAR_TOKEN", "a-secret")
    service.env["AE_SIDECAR"] = ae.start("sidecar", TASK, "--listen", listen).stdout.readline()
    task, seed_scores = Task.load(TASK, max_programs=5), make_evaluation({"score": 1.5 - math.pi})
    name = client.launch_experiment(task.config, task.seed, seed_scores).experiment
    service.start(name, slots=2)
    service.ends_with(0)
    assert len(google.accepted) == 4
    for program in google.programs(name)[:-1]:
        distance = abs(samples.x_of(program.content) - math.pi)
        assert scores_of(program.evaluation) == {"score": pytest.approx(-distance)}
