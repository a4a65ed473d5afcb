"""The proxy that a client starts for itself."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ae_grpc
from ae_grpc.api.generation import Generation
from ae_grpc.client.private_proxy import PrivateProxy
from tests.support import faults, loop, samples
from tests.support.samples import launch, lease, record, score


def pid_of(**options):
    with ae_grpc.connect(**options) as client:
        return client.get_proxy_status().pid


def test_clients_that_start_together_share_one_detached_proxy(ae):
    with ThreadPoolExecutor(4) as pool:
        (pid,) = set(pool.map(lambda _: pid_of(), range(4)))
    assert os.getsid(pid) == pid
    assert ae.json("proxy", "stop") == {"stopped": True}
    assert ae.json("proxy", "stop") == {"stopped": False}


@pytest.mark.parametrize("folder", ["with spaces and é 100%", "long" * 30])
def test_any_state_folder_will_do(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("AE_STATE_HOME", str(tmp_path / folder))
    assert pid_of()
    assert PrivateProxy("local").stop()


def test_a_client_outlives_the_proxys_exit():
    with ae_grpc.connect() as client:
        name = launch(client)
        for call in (
            lambda: client.get_experiment(name),
            lambda: next(client.watch_experiment(name)),
        ):
            assert PrivateProxy("local").stop()
            assert call()


def test_the_log_of_a_proxy_that_crashed_is_kept():
    os.kill(first := pid_of(), signal.SIGKILL)
    folder = PrivateProxy("local").folder
    loop.eventually(lambda: not folder.is_in_use())
    with folder.log_file.open("a") as log:
        log.write("Its last words")
    assert pid_of() != first
    assert folder.earlier_log_file.read_text().endswith("Its last words")
    assert "Its last words" not in folder.log_file.read_text()


def test_a_passing_call_does_not_keep_other_model_settings_out():
    with ae_grpc.connect() as client:
        first, watch = client.get_proxy_status().pid, client.watch_experiment(launch(client))
        next(watch)
        threading.Timer(0.3, watch.close).start()
        assert pid_of(generation=Generation(seed=7)) != first


def test_other_credentials_restart_an_idle_proxy_and_are_refused_by_a_busy_one(google, monkeypatch):
    monkeypatch.setenv("AE_GOOGLE_URL", google.url)
    try:
        with ae_grpc.connect(project="my-project") as client:
            first = client.get_proxy_status().pid
            (program,) = lease(client, launch(client))
            google.credentials.write_text(google.credentials.read_text().replace("unused", "other"))
            with pytest.raises(ae_grpc.Error, match="ae proxy stop"):
                pid_of(project="my-project")
            client.release_lease(program)
        assert pid_of(project="my-project") != first
    finally:
        PrivateProxy(google.url).stop()


def test_it_exits_when_unused_but_not_while_it_has_work(start_proxy, google, monkeypatch):
    proxy = start_proxy(options={"private_identity": "test"})
    (program,) = lease(proxy.client, launch(proxy.client))
    lifetime = proxy.server.lifetime

    def would_stop():
        with monkeypatch.context() as patch:
            patch.setattr("ae_proxy.services.lifetime._IDLE_SECONDS", 0)
            loop.run(lifetime.stop_if_unused())
        return lifetime.stopping.is_set()

    assert not would_stop()
    google.always("*", faults.unavailable)
    record(proxy.client, program, score(1))
    assert not would_stop()
    google.heal()
    samples.fate(proxy.client, program, samples.DELIVERED)
    assert would_stop()
