"""A real `ae-proxy` process that is killed, stopped or out of disk."""

import contextlib
import dataclasses
import errno
import os
import resource
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ae_grpc import Client, errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from tests.support import faults, proxies, samples
from tests.support.loop import eventually
from tests.support.samples import DELIVERED, SEED, fate, launch, lease, record, score

SUBMIT = "SubmitProgramsEvaluations"
either_side = pytest.mark.parametrize("after", [False, True], ids=["before", "after"])


def crash_at(process, hold):
    hold.wait()
    process.kill()
    hold.drop()
    process.start()


@either_side
@pytest.mark.parametrize("step", ["submit", "look-up", "repeat"])
def test_an_acknowledged_result_survives_a_kill_at_any_step(process, google, step, after):
    (program,) = lease(process.client, launch(process.client))
    hold = faults.Hold(after=after)
    google.once(
        SUBMIT,
        *{"submit": [hold], "look-up": [faults.lose_reply], "repeat": [faults.reset, hold]}[step],
    )
    if step == "look-up":
        google.once("GetAlphaEvolveProgram", hold)
    assert record(process.client, program, score(3)) == pb.Receipt.OUTCOME_STORED
    crash_at(process, hold)
    fate(process.client, program, DELIVERED)
    assert [each.evaluation for each in google.accepted] == [score(3)]


@either_side
@pytest.mark.parametrize(
    "method",
    ["CreateSession", "CreateAlphaEvolveExperiment", "CreateAlphaEvolveProgram", "StartExperiment"],
)
def test_a_launch_is_continued_after_a_kill_at_any_step(process, google, method, after):
    def launch_it():
        return process.client.launch_experiment(samples.config(), SEED, score(1), request_id="r")

    google.once(method, hold := faults.Hold(after=after))
    with ThreadPoolExecutor(1) as pool:
        interrupted = pool.submit(launch_it)
        crash_at(process, hold)
    assert interrupted.result() == launch_it()
    samples.assert_launched_once(process.client, google, launch_it().experiment)
    assert google.calls[method] == (1 if after else 2)


@either_side
def test_an_operation_outlives_a_kill(process, google, after):
    client = process.client
    name = launch(client, idle_timeout={"seconds": 600})
    google.skew += 601
    google.once("ResumeExperiment", hold := faults.Hold(after=after))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client.resume_experiment, name)
        crash_at(process, hold)
    _, operation = client.list_operations(name)
    if not after:  # The proxy does not resume by itself, but asking again continues it.
        assert google.calls["ResumeExperiment"] == 1
        assert client.resume_experiment(name).name == operation.name
    assert client.wait(operation).state == ExperimentState.RUNNING


def test_a_lease_and_its_token_outlive_a_kill(process):
    (program,) = lease(process.client, launch(process.client))
    process.kill()
    process.start()
    process.client.renew_lease(program)
    assert record(process.client, program, score(1)) == pb.Receipt.OUTCOME_STORED


def test_sigterm_sends_waiters_away_and_delivers_what_is_pending(process, google):
    client = process.client
    name = launch(client)
    programs = lease(client, name, 4)
    hasty = Client(dataclasses.replace(process.endpoint, patience=0))
    watch = hasty.watch_experiment(name)
    next(watch)
    google.once(SUBMIT, hold := faults.Hold(after=False))
    client.record_evaluations(name, [samples.result(each, score(1)) for each in programs])
    hold.wait()
    process.process.send_signal(signal.SIGTERM)
    with hasty, pytest.raises(errors.UnavailableError):
        list(watch)
    hold.release()
    assert process.process.wait(30) == 0
    assert len(google.accepted) == 4


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_is_an_error_and_loses_nothing(process, google):
    client = process.client
    name = launch(client, 3, 2)
    (program,) = lease(client, name)
    with process.disk_full():
        with pytest.raises(errors.UnavailableError, match="Free some space") as caught:
            record(client, program, score(1))
        assert caught.value.reason == pb.ErrorReason.ERROR_REASON_STORAGE_FAILED
        assert "disk" in eventually(lambda: client.lease_programs(name, max_wait=0.3).notice)
        assert not list(client.list_submissions())
    assert record(client, program, score(2)) == pb.Receipt.OUTCOME_STORED
    assert fate(client, program, DELIVERED).evaluation == score(2)
    lease(client, name)  # It was acquired while the disk was full.
    assert len(google.lock_tokens) == 2


def test_the_local_engine_frees_locks_that_the_proxy_does_not_hold(start_proxy):
    proxy = start_proxy("local")
    name = launch(proxy.client, 3, 2)
    held, forgotten = lease(proxy.client, name, 2)
    proxy.stop()
    with sqlite3.connect(proxy.options.state / "proxy.db") as db:  # As if it died between commits.
        db.execute("DELETE FROM candidates WHERE lease = ?", [forgotten.lock_token])
    db.close()
    proxy.restart()
    assert [each.name for each in lease(proxy.client, name)] == [forgotten.name]
    record(proxy.client, held, score(1))
    assert fate(proxy.client, held, DELIVERED).failed_attempts == 0


def refusal(command, *flags):
    command = [*command, "--listen", proxies.free_address(), *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert ended.returncode == 1
    assert "Traceback" not in ended.stderr
    return ended.stderr


def test_a_state_folder_has_one_proxy_one_upstream_and_a_format_version(process, tmp_path):
    assert "Another proxy is using" in refusal(process.command)
    taken = ["--state", tmp_path / "other", "--listen", process.endpoint.address]
    assert "Cannot listen" in refusal(process.command, *taken)
    process.kill()
    assert "belongs to the upstream http" in refusal(process.command, "--upstream", "local")
    db = sqlite3.connect(process.folder.path / "proxy.db")
    db.execute("PRAGMA user_version = 99")
    db.close()
    assert "format version 99" in refusal(process.command)


def test_a_delivery_that_a_full_disk_cannot_note_is_not_repeated(process, google):
    client = process.client
    (program,) = lease(client, launch(client))
    google.once(SUBMIT, hold := faults.Hold(after=True))
    record(client, program, score(1))
    hold.wait()
    with process.disk_full():
        hold.release()
        time.sleep(2)  # Long enough for another attempt.
    fate(client, program, DELIVERED)
    assert google.calls[SUBMIT] == 1


def test_a_state_folder_that_the_user_can_write_but_does_not_own_will_do(tmp_path, monkeypatch):
    state, chmod = tmp_path / "mount", os.chmod
    state.mkdir()
    state.chmod(0o777)

    def chmod_unless_the_mount(path, *arguments, **options):  # Only root could give it away.
        if path == state:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        chmod(path, *arguments, **options)

    monkeypatch.setattr(os, "chmod", chmod_unless_the_mount)
    with contextlib.closing(proxies.InProcess(state, "local", {}, token="")) as proxy:
        launch(proxy.client)
        assert state.stat().st_mode & 0o777 == 0o777
        assert {each.stat().st_mode & 0o777 for each in state.iterdir()} == {0o600}
