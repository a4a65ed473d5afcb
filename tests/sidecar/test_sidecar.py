"""The sidecar, as a worker in another language meets it."""

import asyncio
import contextlib
import shutil
import stat
import tempfile
from concurrent.futures import Future
from pathlib import Path

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from ae_grpc import Error, Limits, LocalEvaluator, Task, failure_of, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.run.setup import fingerprint_of
from ae_grpc.sidecar.server import serve_evaluator
from ae_grpc.v1alpha.evaluator_service_pb2_grpc import EvaluatorServiceStub
from tests.support import loop, samples
from tests.support.evaluating import program, write
from tests.support.loop import eventually
from tests.support.proxies import ENGINE

Code = grpc.StatusCode
PROTECTION = "--protection", "tamper-checked"


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # A test's own has too long a name.
        yield Path(folder, "a b%20.sock")


def request(code="", experiment=1, **kwargs):
    given = program(code, **kwargs)
    given.name = f"{ENGINE}/sessions/1/alphaEvolveExperiments/{experiment}/alphaEvolvePrograms/7"
    return pb.EvaluateProgramRequest(program=given)


class Caller:
    def __init__(self, address):
        self.address = address
        self.channel = grpc.insecure_channel(address.replace("%", "%25").replace(" ", "%20"))
        self.call = EvaluatorServiceStub(self.channel).EvaluateProgram

    def evaluate(self, *args, **kwargs):
        return self.call(request(*args, **kwargs), timeout=60).result.evaluation

    def refusal(self, given, **options):
        return self.call.future(given, timeout=60, **options).exception().code()

    def is_serving(self):
        status = HealthStub(self.channel).Check(HealthCheckRequest(), timeout=10).status
        return status == HealthCheckResponse.SERVING


@pytest.fixture
def start(task, socket_path):
    with contextlib.ExitStack() as stack:

        def start(kind=LocalEvaluator, listen=f"unix:{socket_path}", limits=(), **options):
            limits = Limits(protection="tamper-checked", **dict(limits))
            evaluator, ready = stack.enter_context(kind(Task.load(task), limits)), Future()
            serving = serve_evaluator(evaluator, listen, on_ready=ready.set_result, **options)
            running = loop.call(asyncio.create_task, serving)
            stack.callback(lambda: loop.run(asyncio.wait([running])))
            stack.callback(loop.call, running.cancel)
            eventually(lambda: ready.done() or running.done())
            caller = Caller(ready.result() if ready.done() else running.result())
            caller.interrupt = lambda: loop.call(running.cancel)
            stack.callback(caller.channel.close)
            return caller

        yield start


def test_a_candidate_of_another_task_is_refused(start, client, task, tmp_path):
    def leased_from(folder):
        loaded = Task.load(folder)
        version = fingerprint_of(loaded, Limits()).text
        launch = client.launch_experiment(
            loaded.config, loaded.seed, samples.score(1), task_version=version
        )
        return pb.EvaluateProgramRequest(program=samples.lease(client, launch.experiment)[0])

    other = samples.write_task(tmp_path / "other", "result = {'score': -x}")
    for folder in (task, other):
        write(folder, {"initial_program.py": f"{samples.SEED_TEXT}def fixed(): pass\n"})
    caller, foreign = start(), leased_from(other)
    assert scores_of(caller.call(leased_from(task), timeout=60).result.evaluation)
    assert caller.refusal(foreign) == Code.INVALID_ARGUMENT
    assert caller.refusal(request("def unrelated(): return")) == Code.INVALID_ARGUMENT
    assert scores_of(caller.evaluate("def fixed(): return")) == {"score": 2}
    lenient = start(listen=f"{caller.address}2", any_version=True)
    assert scores_of(lenient.call(foreign, timeout=60).result.evaluation)


def waiting_in(folder):
    """A candidate that ends once there is a file `go`."""
    return (
        f"import os, time\nopen('{folder}/began', 'w').close()\n"
        f"while not os.path.exists('{folder}/go'): time.sleep(0.01)\n"
    )


def test_the_command_scores_leases_and_drains_on_sigterm(ae, client, google, task, socket_path):
    samples.write_task(task, "result = {'fitness': x}")
    shared = write(task.parent / "shared", {"empty": ""})
    listen = "--listen", f"unix:{socket_path}"
    process = ae.start("sidecar", task, *listen, *PROTECTION, "--allow-write", shared)
    caller = Caller(process.stdout.readline().strip())
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    services = ProtoReflectionDescriptorDatabase(caller.channel).get_services()
    assert "ae_grpc.v1alpha.EvaluatorService" in services

    (leased,) = samples.lease(client, name := samples.launch(client))
    result = caller.call(pb.EvaluateProgramRequest(program=leased)).result
    assert client.record_evaluations(name, [result])[0].outcome == pb.Receipt.OUTCOME_STORED
    (accepted,) = eventually(lambda: google.accepted)
    assert scores_of(accepted.evaluation) == {"fitness": samples.x_of(leased.content)}

    watch = HealthStub(caller.channel).Watch(HealthCheckRequest())
    assert next(watch).status == HealthCheckResponse.SERVING
    slow = caller.call.future(request(waiting_in(shared)))
    eventually((shared / "began").exists)
    process.terminate()
    assert next(watch).status == HealthCheckResponse.NOT_SERVING
    (shared / "go").touch()
    assert scores_of(slow.result().result.evaluation) == {"fitness": 2}
    ae.finish(process)
    assert not socket_path.exists()


def test_a_candidate_that_fails_is_an_answer_and_a_bad_request_an_error(start, socket_path):
    caller = start()
    assert failure_of(caller.evaluate("eval('1')")).startswith("refused")
    assert failure_of(caller.evaluate("1 / 0")).startswith("crash")
    calling = f"import socket\nsocket.socket(socket.AF_UNIX).connect({str(socket_path)!r})"
    assert "PermissionError" in str(found := caller.evaluate(calling)) or "NotFound" in str(found)

    bad = [request(files={path: ""}) for path in ("../up.py", "/root.py", "a//b", "é" * 9000)]
    bad += [request(files={}), request(files={f"{n}.py": "" for n in range(1001)})]
    bad += [pb.EvaluateProgramRequest(), request(), request()]
    bad[-1].program.name, bad[-2].program.lock_token = "seed", "x" * 5000
    assert {caller.refusal(each) for each in bad} == {Code.INVALID_ARGUMENT}


def test_each_experiment_has_its_own_records_confirmed(start):
    confirmed = []

    class Noting(LocalEvaluator):
        async def confirm(self, program, claim):
            confirmed.append((program.name.split("/")[-3], scores_of(claim)["score"]))
            return claim

    caller = start(Noting)
    for experiment, x in [(1, 1), (1, 9), (1, 5), (2, 5)]:
        caller.evaluate(f"x = {x}", experiment)
    assert confirmed == [("1", 9), ("2", 5)]


def test_an_outage_is_unavailable_until_it_is_put_right(start, task, tmp_path):
    library = write(tmp_path / "library", {"solver.py": ""})
    samples.write_task(task, f"open('{library}/solver.py')")
    caller = start(limits={"allow_read": [library]})
    shutil.rmtree(library)
    assert caller.refusal(request()) == Code.UNAVAILABLE
    eventually(lambda: not caller.is_serving())
    write(library, {"solver.py": ""})
    eventually(caller.is_serving)
    assert scores_of(caller.evaluate()) == {"score": 2}


def test_calls_are_bounded_and_a_cancelled_one_frees_its_slot(start, tmp_path, monkeypatch):
    monkeypatch.setattr("ae_grpc.sidecar.service.MAX_WAITING", 1)
    shared = write(tmp_path / "shared", {"empty": ""})
    caller = start(limits={"allow_write": [shared]}, workers=1)
    endless = caller.call.future(request(waiting_in(shared)))
    eventually((shared / "began").exists)
    calls = [caller.call.future(request()) for _ in range(2)]
    (refused,) = eventually(lambda: [each for each in calls if each.done()])
    assert refused.code() == Code.RESOURCE_EXHAUSTED
    endless.cancel()
    calls.remove(refused)
    assert scores_of(calls[0].result(60).result.evaluation) == {"score": 2}


@pytest.mark.parametrize(("drain_seconds", "signals"), [(0.1, 1), (600, 2)])
def test_the_drain_ends_at_its_limit_or_a_second_signal(start, tmp_path, drain_seconds, signals):
    shared = write(tmp_path / "shared", {"empty": ""})
    caller = start(limits={"allow_write": [shared]}, drain_seconds=drain_seconds)
    endless = caller.call.future(request(waiting_in(shared)))
    eventually((shared / "began").exists)
    for _ in range(signals):
        caller.interrupt()
        eventually(lambda: caller.refusal(pb.EvaluateProgramRequest()) == Code.UNAVAILABLE)
    assert endless.exception(20).code() == Code.UNAVAILABLE


def test_over_tcp_only_health_is_open_without_the_token(start, monkeypatch):
    monkeypatch.setenv("AE_SIDECAR_TOKEN", "secret")
    caller = start(listen="127.0.0.1:0")
    assert caller.is_serving()
    for header in ([], [("authorization", "Bearer wrong")], [("authorization", "secret")]):
        assert caller.refusal(request(), metadata=header) == Code.UNAUTHENTICATED
    looking = request("import os\nx = len(os.environ.get('AE_SIDECAR_TOKEN', ''))")
    answer = caller.call(looking, metadata=[("authorization", "Bearer secret")])
    assert scores_of(answer.result.evaluation) == {"score": 0}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"listen": "127.0.0.1:0"}, "needs a token"),
        ({"listen": "0.0.0.0:0", "token": "t"}, "loopback"),
        ({"listen": "localhost", "token": "t"}, "loopback"),
        ({"listen": "127.0.0.1:70000", "token": "t"}, "loopback"),
        ({"listen": "unix:"}, "unix:PATH"),
        ({"limits": {"allow_network": True}}, "needs a token"),
        ({"limits": {"pass_env": ["AE_SIDECAR_TOKEN=t"]}}, "cannot be passed on"),
    ],
)
def test_it_does_not_listen_where_others_could_call(start, options, said):
    with pytest.raises(Error, match=said):
        start(**options)


def test_it_takes_no_socket_that_is_open_to_candidates_or_in_use(start, socket_path, task):
    with pytest.raises(Error, match="open to candidates"):
        start(limits={"allow_write": [socket_path.parent]})
    with pytest.raises(Error, match="open to candidates"):
        start(listen=f"unix:{task}/s")
    first = start()
    with pytest.raises(Error, match="listens on"):
        start()
    assert first.is_serving()
