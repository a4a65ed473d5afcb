"""A verdict is stored with its run, and decides what is applied."""

import math
import re

import pytest

import ae_grpc
from ae_grpc import Client, Endpoint, errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.tokens import ROLES
from ae_grpc.results.lookup import nickname
from ae_grpc.run.setup import fingerprint_of
from tests.support import samples
from tests.support.evaluating import Evaluating, write
from tests.support.proxies import ENGINE
from tests.support.samples import SEED, config, evaluate_all, score, x_of

QUICK = {"rounds": 3, "top": 2}


@pytest.fixture
def proxy(start_proxy):
    return start_proxy("local")


@pytest.fixture
def run(client, task):
    """Returns a live run with its lucky best and its runner-up, which alone beats the seed."""
    name = client.launch_experiment(config(), SEED, score(1)).experiment
    lucky, sound = evaluate_all(client, name, score(9), score(2))
    samples.write_task(task, f"result = {{'fitness': 1 + (x == {x_of(sound.content)!r})}}")
    return name, lucky, sound


def test_apply_takes_the_verified_winner_and_every_report_names_it(ae, task, proxy, use_proxy, run):
    name, lucky, sound = run
    use_proxy(proxy)
    apply = "results", "apply", name, "--task-dir", task
    before = ae.json(*apply, "--patch")
    assert (before["program"], before["verified"]) == (lucky.name, False)
    assert f"{nickname(lucky.name)} is not verified" in ae.stderr
    shown = ae("results", "verify", name, "--task-dir", task, "--rounds", 3)
    assert f"`ae results apply {nickname(name)}` takes the winner" in shown
    said = f"{nickname(sound.name)} is the verified winner, with 2 against the seed's 1."
    ae("results", "best", name)
    assert said in ae.stderr
    assert said in ae("experiment", "describe", name)
    assert ae_grpc.lineage(proxy.client, name)[-1].program.name == sound.name
    assert re.search(r"Gain, verified +1 +1\n", ae("results", "compare", name, name))
    after = ae.json(*apply)
    assert (after["program"], after["verified"]) == (sound.name, True)
    assert ae_grpc.Task.load(task).seed.files == sound.content.files


def test_a_best_that_proved_no_gain_is_applied_only_by_name(client, task, run):
    name, lucky, _ = run
    samples.write_task(task, "result = {'fitness': 1}")
    assert ae_grpc.verify_run(client, task, name, **QUICK).recorded
    with pytest.raises(ae_grpc.Error, match="show no gain") as caught:
        ae_grpc.apply_result(client, task, name)
    assert f"--program {nickname(lucky.name)}" in caught.value.remedy
    assert ae_grpc.Task.load(task).seed.files == SEED.files
    notices = []
    applied = ae_grpc.apply_result(client, task, name, program=lucky.name, notify=notices.append)
    assert (applied.verified, applied.change.paths) == (False, ["initial_program.py"])
    assert "show no gain" in notices[0]


def test_a_best_that_comes_while_measuring_outdates_the_verdict(client, task, run):
    name, _, sound = run
    later = []

    def notify(notice):
        if notice.startswith("Measuring"):
            later.extend(evaluate_all(client, name, score(10)))

    ae_grpc.verify_run(client, task, name, notify=notify, **QUICK)
    stored = client.get_summary(name).verification
    assert (stored.program, stored.confirmed, stored.outdated) == (sound.name, True, True)
    applied = ae_grpc.apply_result(client, task, name, write=False, notify=(said := []).append)
    assert (applied.program.name, applied.verified) == (later[0].name, False)
    assert f"An earlier leader, {nickname(sound.name)}, was." in said[0]


def test_a_run_stores_its_verdict_and_another_evaluator_does_not_replace_it(task):
    write(task, {"data.txt": "1"})
    found = ae_grpc.run_task(task, max_programs=30)
    stored, name = found.summary.verification, found.summary.experiment.name
    assert (found.recorded, stored.program, stored.confirmed) == (True, found.winner.name, True)
    with ae_grpc.connect() as client:
        for change, what in (
            (lambda: write(task, {"data.txt": "2"}), "another set of files"),
            (lambda: samples.write_task(task, "result = {'score': 0}"), "another evaluator"),
        ):
            change()
            again = ae_grpc.verify_run(client, task, notify=(said := []).append, top=1, rounds=3)
            assert not again.recorded
            assert what in said[-1]
        assert client.get_summary(name).verification == stored


@pytest.mark.parametrize("gain", [True, False])
def test_a_run_goes_on_from_what_was_verified_and_not_from_the_lucky_best(client, task, gain):
    loaded = ae_grpc.Task.load(task, max_programs=2)
    version = fingerprint_of(loaded, ae_grpc.Limits()).text
    name = client.launch_experiment(config(), SEED, score(1), task_version=version).experiment
    lucky, sound = evaluate_all(client, name, score(9), score(2))
    client.record_verification(name, pb.Verification(program=sound.name, confirmed=gain))

    async def still_lucky(program):
        return score(8 if program.content == lucky.content else 3)

    found = ae_grpc.evolve(client, loaded, Evaluating(still_lucky), origin=name, verify_seconds=0)
    assert found.seed.content.files == (sound.content if gain else SEED).files


def test_a_viewer_gets_the_verdict_but_cannot_store_it(proxy, client, task, run):
    name, _, sound = run
    secret = client.create_token(pb.Token(id="reader", role=ROLES["viewer"])).secret
    with Client(Endpoint(proxy.endpoint.address, secret), ENGINE) as viewer:
        found = ae_grpc.verify_run(viewer, task, name, notify=(said := []).append, **QUICK)
    assert (found.winner.name, found.recorded) == (sound.name, False)
    assert "is not stored" in said[-1]
    assert not client.get_summary(name).HasField("verification")


def test_the_proxy_keeps_a_verification_and_refuses_a_false_one(proxy, client, run):
    name, lucky, sound = run
    (foreign,) = evaluate_all(client, samples.launch(client), score(1))
    for wrong in (
        {"program": foreign.name},
        {"program": f"{name}/alphaEvolvePrograms/1"},
        {"program": sound.name, "best_then": foreign.name},
        {"program": sound.name, "gain": math.nan},
        {},
    ):
        with pytest.raises(errors.InvalidArgumentError):
            client.record_verification(name, pb.Verification(**wrong))
    stored = client.record_verification(name, pb.Verification(program=sound.name, confirmed=True))
    assert (stored.best_then, stored.outdated) == (lucky.name, False)
    proxy.restart()
    assert client.get_summary(name).verification == stored
