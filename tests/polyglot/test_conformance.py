"""What every language's worker does, as a service that was built against the packaged client."""

import signal
import subprocess

import grpc
import pytest
from google.protobuf import any_pb2
from google.rpc import error_details_pb2

from ae_grpc import errors, make_evaluation, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from ae_grpc.names import ExperimentName
from ae_proxy.server.listening import Transport
from tests.support import proxies, samples
from tests.support.certificates import write_certificate
from tests.support.loop import eventually
from tests.support.manual import ROOT, snippets

# Python's worker judges an evaluator's errors by the seed, and tests/worker covers that.
helpers_only = pytest.mark.parametrize("language", ["go", "node"])
MANUAL = ROOT / "docs/languages.md"
WORKER_CALLS = ["LeasePrograms", "RenewLease", "RecordEvaluations"]


@pytest.fixture(params=["go", "node", "python"])
def language(request):
    return request.param


def launch(client, candidates, concurrency=1, **settings):
    return samples.launch(client, candidates + 1, concurrency, **settings)


def begin(service, sidecar, experiment, **options):
    """Starts the service, and returns the candidate that it is then in the middle of."""
    sidecar.hold()
    service.start(experiment, **options)
    return eventually(lambda: sidecar.begun)[0]


def assert_scored_once_each(google, sidecar, experiment, count):
    assert len(sidecar.begun) == len(google.accepted) == count
    for program in google.programs(experiment)[:-1]:
        x = samples.x_of(program.content)
        assert scores_of(program.evaluation) == {"fitness": pytest.approx(x)}


def test_it_finishes_an_experiment_with_all_of_its_slots(service, sidecar, client, google):
    name = launch(client, 12, concurrency=6)
    begin(service, sidecar, name, slots=3)
    eventually(lambda: sidecar.running == 3)
    sidecar.let_go()
    service.ends_with(0)
    assert client.get_experiment(name).state == ExperimentState.COMPLETED
    assert_scored_once_each(google, sidecar, name, 12)


def test_it_keeps_its_lease_and_its_slots_through_a_long_evaluation(
    service, sidecar, client, relay
):
    program = begin(service, sidecar, launch(client, 4, concurrency=4))
    eventually(lambda: relay.answered["RenewLease"].count(grpc.StatusCode.OK) >= 4)
    assert [each.deaths for each in client.list_leases() if each.program == program] == [0]
    assert sidecar.begun == [program]


def test_it_keeps_its_result_while_the_proxy_is_killed(service, sidecar, process, google, language):
    service.env["AE_PROXY"] = process.endpoint.address
    name = launch(process.client, 3)
    begin(service, sidecar, name)
    process.kill()
    sidecar.let_go()
    eventually(lambda: not sidecar.running)
    if language != "python":  # Its call waits for the connection.
        eventually(lambda: "Still trying" in service.said)
    process.start()
    service.ends_with(0)
    assert_scored_once_each(google, sidecar, name, 3)


@pytest.mark.parametrize("rival_is_first", [False, True])
def test_it_records_what_it_found_after_losing_its_lease(
    service, sidecar, client, relay, google, rival_is_first
):
    name = launch(client, 2)
    lost = begin(service, sidecar, name)
    service.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not list(client.list_leases()))
    (program,) = samples.lease(client, name, lease_duration=60)
    assert program.name == lost
    service.process.send_signal(signal.SIGCONT)
    eventually(lambda: grpc.StatusCode.FAILED_PRECONDITION in relay.answered["RenewLease"])
    if rival_is_first:
        samples.record(client, program, samples.score(-7))
    sidecar.let_go()
    service.ends_with(0)
    expected = -7 if rival_is_first else pytest.approx(samples.x_of(program.content))
    assert scores_of(google.accepted[0].evaluation) == {"fitness": expected}
    assert (len(google.accepted), sidecar.cancelled) == (2, [])


def test_it_waits_through_a_pause(service, sidecar, client, relay, google):
    name = launch(client, 3, idle_timeout={"seconds": 600})
    google.skew += 601
    assert client.lease_programs(name).outcome == pb.LeaseProgramsResponse.OUTCOME_PAUSED
    service.start(name)
    eventually(lambda: relay.asked["LeasePrograms"])
    assert client.get_experiment(name).state == ExperimentState.PAUSED
    assert (len(relay.asked["LeasePrograms"]), sidecar.begun) == (1, [])
    client.wait(client.resume_experiment(name))
    service.ends_with(0)
    assert_scored_once_each(google, sidecar, name, 3)


def test_a_stop_cancels_its_evaluation(service, sidecar, client, google):
    name = launch(client, 5)
    program = begin(service, sidecar, name)
    client.stop_experiment(name)
    service.ends_with(0)
    assert eventually(lambda: sidecar.cancelled) == [program]
    assert (list(client.list_leases()), google.accepted) == ([], [])


def test_on_sigterm_it_gives_its_candidates_back(service, sidecar, client, google):
    name = launch(client, 5, concurrency=2)
    begin(service, sidecar, name, slots=2)
    eventually(lambda: sidecar.running == 2)
    service.process.terminate()
    service.ends_with(0)
    eventually(lambda: len(sidecar.cancelled) == 2)
    assert (list(client.list_leases()), google.accepted) == ([], [])
    assert {each.name for each in samples.lease(client, name, 2)} == set(sidecar.begun)
    assert [each.deaths for each in client.list_leases()] == [0, 0]


def test_on_sigterm_it_still_records_a_finished_result(service, sidecar, client, relay):
    relay.faults["RecordEvaluations"] += [errors.UnavailableError("Not now.")] * 1000
    service.start(launch(client, 5))
    eventually(lambda: relay.asked["RecordEvaluations"])
    service.process.terminate()
    tries = len(relay.asked["RecordEvaluations"])
    eventually(lambda: len(relay.asked["RecordEvaluations"]) > tries)
    relay.faults.clear()
    service.ends_with(0)
    assert [each.program for each in client.list_submissions()] == sidecar.begun


def test_a_wrong_token_ends_it_with_the_remedy(service, client):
    service.env["AE_PROXY_TOKEN"] = "wrong"
    service.start(launch(client, 1))
    service.ends_with(1)
    assert "AE_PROXY_TOKEN" in service.said


def test_it_trusts_the_ca_file(service, start_proxy, client, tmp_path, google):
    name = launch(client, 1)
    certificate, key = write_certificate(tmp_path, "localhost")
    secure = start_proxy(options={"transport": Transport(certificate, key)})
    address = secure.endpoint.address.replace("127.0.0.1", "localhost")
    service.env |= {"AE_PROXY": address, "AE_PROXY_CA_FILE": str(certificate)}
    service.start(name)
    service.ends_with(0)
    assert len(google.accepted) == 1


@helpers_only
def test_it_sends_no_token_in_clear_to_what_may_be_another_machine(service, client, relay):
    name = launch(client, 1)
    service.env["AE_PROXY"] = f"dns:///{relay.address}"
    service.start(name)
    eventually(lambda: "Still trying" in service.said)
    assert not relay.asked
    service.close()
    service.env["AE_PROXY_TLS"] = "0"
    service.start(name)
    service.ends_with(0)


@helpers_only
@pytest.mark.parametrize(
    ("env", "options", "complaint"),
    [
        ({"AE_PROXY": ""}, {}, "AE_PROXY to HOST:PORT"),
        ({"AE_PROXY_TLS": "yes"}, {}, 'AE_PROXY_TLS is "yes"'),
        ({"AE_PROXY_TOKEN": "naïve"}, {}, "printable ASCII"),
        ({"AE_PROXY_TOKEN_FILE": "no-token"}, {}, "no-token"),
        ({"AE_PROXY_CA_FILE": "no-ca"}, {}, "no-ca"),
        ({}, {"labels": {"team": "a"}}, "needs either"),
        ({}, {"slots": -1}, "lots"),
    ],
)
def test_a_bad_setting_is_named(service, env, options, complaint):
    service.env |= env
    service.start("any", **options)
    service.ends_with(1)
    assert complaint in service.said


@helpers_only
def test_it_follows_a_token_file_as_it_is_rotated(service, sidecar, client, relay, tmp_path):
    (file := tmp_path / "token").write_text("old\n")
    service.env |= {"AE_PROXY_TOKEN_FILE": str(file)}
    # The old one is refused, and is replaced before the worker hears so.
    relay.on_call = lambda: file.write_text(f"{proxies.TOKEN}\n")
    begin(service, sidecar, launch(client, 1))
    relay.on_call = lambda: None
    file.unlink()  # As it may be for a moment.
    sidecar.let_go()
    service.ends_with(0)
    sent = [each["authorization"] for each in relay.asked["LeasePrograms"]]
    assert sent[:2] == ["Bearer old", f"Bearer {proxies.TOKEN}"]


@helpers_only
def test_it_waits_out_a_rate_limit_and_an_expired_login(service, sidecar, client, relay, google):
    (wait := any_pb2.Any()).Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": 100_000_000}))
    for method in WORKER_CALLS:
        relay.faults[method] += [
            errors.ResourceExhaustedError("Too fast.", details=[wait]),
            errors.UnauthenticatedError("Log in.", pb.ErrorReason.ERROR_REASON_BAD_CREDENTIALS),
        ]
    name = launch(client, 1)
    begin(service, sidecar, name)
    eventually(lambda: relay.answered["RenewLease"])
    sidecar.let_go()
    service.ends_with(0)
    assert "Too fast." in service.said
    assert_scored_once_each(google, sidecar, name, 1)


@helpers_only
@pytest.mark.parametrize("method", WORKER_CALLS)
def test_a_refusal_of_any_call_ends_it(service, sidecar, client, relay, method):
    relay.faults[method].append(errors.PermissionDeniedError("Not yours.", remedy="Ask for it."))
    if method == "RenewLease":
        sidecar.hold()
    service.start(launch(client, 3))
    service.ends_with(1)
    assert "Not yours. Ask for it." in service.said
    assert not list(client.list_leases())


@helpers_only
def test_a_candidates_failure_is_recorded_with_its_reason(service, sidecar, client, google):
    sidecar.answers.append(pb.Result(failure="It divides by zero."))
    service.start(launch(client, 1))
    service.ends_with(0)
    (accepted,) = google.accepted
    assert scores_of(accepted.evaluation) == {"fitness": pytest.approx(samples.PENALTY)}
    assert "It divides by zero." in str(accepted.evaluation.insights)


@helpers_only
@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (errors.UnavailableError("The seed fails."), "The seed fails."),
        (
            pb.Result(measurements=[{"metric": "fitness", "value": 1, "minimize": True}]),
            "maximises",
        ),
    ],
    ids=["error", "invalid"],
)
def test_its_own_fault_costs_no_candidate(service, sidecar, client, google, answer, complaint):
    name = launch(client, 2)
    sidecar.answers.append(answer)
    service.start(name)
    service.ends_with(0)
    assert complaint in service.said
    assert sidecar.begun.pop(0) == sidecar.begun[0]
    assert_scored_once_each(google, sidecar, name, 2)


@helpers_only
def test_a_sidecar_that_refuses_it_ends_it(service, sidecar, client, google):
    sidecar.answers.append(errors.UnauthenticatedError("Wrong token."))
    service.start(launch(client, 1))
    service.ends_with(1)
    assert "sidecar" in service.said
    assert (list(client.list_leases()), google.accepted) == ([], [])


def launch_labelled(client, team):
    config = samples.config(3, 1)
    launched = client.launch_experiment(
        config, samples.SEED, samples.score(-5), labels={"team": team}
    )
    return launched.experiment


def give_token(service, client, **limits):
    token = pb.Token(id="pool", role=pb.Role.ROLE_WORKER, **limits)
    service.env["AE_PROXY_TOKEN"] = client.create_token(token).secret


def wait_until_completed(client, name):
    eventually(lambda: client.get_experiment(name).state == ExperimentState.COMPLETED)


@helpers_only
def test_it_serves_every_experiment_with_its_labels_until_its_token_is_revoked(
    service, sidecar, client
):
    give_token(service, client)
    first, _ = launch_labelled(client, "a"), launch_labelled(client, "b")
    service.start(labels={"team": "a"}, slots=2)
    wait_until_completed(client, first)
    wait_until_completed(client, later := launch_labelled(client, "a"))
    assert [ExperimentName.within(each) for each in sidecar.begun] == [first] * 2 + [later] * 2
    client.revoke_token("pool")
    service.ends_with(1)
    assert "AE_PROXY_TOKEN" in service.said


@helpers_only
@pytest.mark.parametrize("end", ["stopped", "deleted", "relabelled"])
def test_the_end_of_one_experiment_costs_it_no_other(service, sidecar, client, relay, end):
    give_token(service, client, labels={"team": "a"})
    name = launch_labelled(client, "a")
    program = begin(service, sidecar, "", labels={"team": "a"})
    if end == "stopped":
        client.stop_experiment(name)
    elif end == "deleted":  # Really, others would first have to finish it.
        relay.faults["RenewLease"].append(errors.NotFoundError("No such experiment."))
    else:
        client.set_labels(name, {"team": "b"})
    assert eventually(lambda: sidecar.cancelled) == [program]
    sidecar.let_go()
    wait_until_completed(client, launch_labelled(client, "a"))


@helpers_only
def test_the_manuals_worker_finishes_an_experiment(language, build, service, client, google):
    (source,) = snippets(MANUAL, {"go": "go", "node": "ts"}[language])
    seed_scores = make_evaluation({"score": -100})
    name = client.launch_experiment(samples.config(5), samples.SEED, seed_scores).experiment
    subprocess.run([*build(language, source), name], env=service.env, timeout=25, check=True)
    for program in google.programs(name)[:-1]:
        assert scores_of(program.evaluation) == {"score": -len(program.content.files[0].content)}
    assert len(google.accepted) == 4
