"""Certificates and credentials are replaced under a proxy that goes on serving."""

import contextlib
import signal
import socket
import ssl
import time

import pytest

from ae_grpc import Client, Endpoint, errors
from ae_proxy.server.listening import Transport
from tests.support import faults, loop
from tests.support.certificates import write_certificate
from tests.support.loop import eventually
from tests.support.monitoring import Watched, metrics_at, scrape
from tests.support.proxies import ENGINE, TOKEN
from tests.support.samples import DELIVERED, fate, launch, lease, record, score


class Secret:
    """A folder that changes as the kubelet changes a Secret's: by swapping the link `..data`."""

    def __init__(self, folder):
        self._folder, self._versions = folder, 0
        self.chain, self.key = folder / "cert.pem", folder / "key.pem"
        self.renew()
        for each in (self.chain, self.key):
            each.symlink_to(f"..data/{each.name}")

    def renew(self, days=1):
        """Returns the new certificate's own path."""
        self._versions += 1
        (version := self._folder / f"..{self._versions}").mkdir(parents=True)
        chain, _ = write_certificate(version, "localhost", days)
        (link := self._folder / "..data_tmp").symlink_to(version.name)
        link.replace(self._folder / "..data")
        return chain


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path / "tls")


@pytest.fixture
def server(start_proxy, secret):
    transport = Transport(secret.chain, secret.key)
    return start_proxy("local", {"transport": transport, "http": "localhost:0"}).server


def presented(server):
    """Returns what each front shows to a new connection, which names no host."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    shown = []
    for address in (server.address, server.http_address):
        host, _, port = address.rpartition(":")
        with socket.create_connection((host, int(port))) as raw, context.wrap_socket(raw) as tls:
            shown.append(ssl.DER_cert_to_PEM_cert(tls.getpeercert(binary_form=True)))
    return shown


def client_of(server, trusted):
    return Client(
        Endpoint(server.address.replace("127.0.0.1", "localhost"), TOKEN, trusted), ENGINE
    )


def test_both_fronts_follow_a_swap_and_an_open_stream_goes_on(server, secret):
    with client_of(server, secret.chain.resolve()) as early:
        name = launch(early)
        with contextlib.closing(early.watch_experiment(name, timeout=30)) as events:
            next(events)
            new = secret.renew(days=90)
            eventually(lambda: presented(server) == [new.read_text()] * 2)
            with client_of(server, new) as late:
                (program,) = lease(late, name)
            record(early, program, score(1))  # It could not connect anew.
            assert any(each.completed.name == program.name for each in events)
    metrics = metrics_at(f"https://{server.http_address}", verify=new)
    assert round((metrics["certificate_expiry_timestamp_seconds",] - time.time()) / 86400) == 90


DAMAGE = {
    "half a certificate": lambda secret, old: secret.chain.write_text(old.read_text()[:200]),
    "half a chain": lambda secret, old: secret.chain.write_text(
        secret.chain.read_text() + old.read_text()[:200]
    ),
    "another's key": lambda secret, old: secret.key.write_text(
        old.with_name("key.pem").read_text()
    ),
    "an empty key": lambda secret, old: secret.key.write_text(""),
    "no key": lambda secret, old: secret.key.resolve().unlink(),
    "expired": lambda secret, old: secret.renew(days=-1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_pair_keeps_the_old_one_and_is_logged_once(server, secret, caplog, damage):
    def spoil():  # On the proxy's loop, so that it cannot look in between.
        secret.renew()
        DAMAGE[damage](secret, old)
        server.reload()
        server.reload()

    def failing(trusted):
        metrics = metrics_at(f"https://{server.http_address}", verify=trusted)
        return metrics["certificate_reload_failing",]

    old = secret.chain.resolve()
    loop.call(spoil)
    assert (presented(server), failing(old)) == ([old.read_text()] * 2, 1)
    assert caplog.text.count("The old certificate stays in use") == 1
    new = secret.renew()
    loop.call(server.reload)
    assert (presented(server), failing(new)) == ([new.read_text()] * 2, 0)


def test_a_bad_pair_stops_the_start(start_proxy, secret):
    secret.key.write_text("")
    with pytest.raises(errors.Error, match=r"key\.pem are not a PEM pair"):
        start_proxy("local", {"transport": Transport(secret.chain, secret.key)})


def test_sighup_takes_new_credentials_unless_they_are_bad(process, google):
    def project_after_sighup(logged):
        process.process.send_signal(signal.SIGHUP)
        eventually(lambda: logged in process.log.read_text())
        list(process.client.list_sessions(ENGINE))
        return google.last_headers["x-goog-user-project"]

    list(process.client.list_sessions(ENGINE))
    google.log_in(quota_project_id="second")
    assert project_after_sighup("credentials were reloaded") == "second"
    google.log_in(quota_project_id="third", refresh_token="wrong")
    assert project_after_sighup("credentials were not reloaded") == "second"


def test_without_credentials_it_starts_says_so_and_takes_results(
    tmp_path, google, cleanup, ae, use_proxy
):
    proxy = use_proxy(cleanup(Watched(tmp_path / "state", google.url)))
    client = proxy.client
    (program,) = lease(client, launch(client))
    proxy.kill()
    google.credentials.unlink()  # GOOGLE_APPLICATION_CREDENTIALS goes on naming it.
    proxy.start()
    eventually(lambda: scrape(proxy)["credentials_failing",])
    assert "credentials.json was not found" in " ".join(ae("proxy", "status").split())
    record(client, program, score(1))
    assert (proxy.get("/readyz").status_code, scrape(proxy)["outbox_pending",]) == (200, 1)

    google.log_in()
    fate(client, program, DELIVERED)
    assert not client.get_proxy_status().credentials_problem
    assert scrape(proxy)["credentials_failing",] == 0


def test_a_refusal_and_its_cure_show_while_nobody_calls(tmp_path, google, cleanup):
    google.expire_login()
    client = cleanup(Watched(tmp_path / "state", google.url)).client
    assert "invalid_grant" in eventually(lambda: client.get_proxy_status().credentials_problem)
    google.log_in()
    eventually(lambda: not client.get_proxy_status().credentials_problem)


def test_a_new_token_that_upstream_refuses_shows_until_one_is_taken(client, google):
    async def refuse(request, proceed):
        return faults.error_reply(401, "UNAUTHENTICATED", "The account is disabled.")

    google.always("*", refuse)
    with pytest.raises(errors.UnauthenticatedError):
        list(client.list_sessions(ENGINE))
    assert "Upstream refuses" in client.get_proxy_status().credentials_problem
    google.heal()
    list(client.list_sessions(ENGINE))
    assert not client.get_proxy_status().credentials_problem
