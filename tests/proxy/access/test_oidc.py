"""Tokens from an OIDC issuer that the test runs."""

import contextlib
import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from ae_grpc import errors
from ae_grpc import v1alpha as pb
from tests.support import loop
from tests.support.samples import launch

SUBJECT = "system:serviceaccount:search:worker"
GRANT = """
[[grant]]
subject = "system:serviceaccount:search:*"
name = "search"
role = "operator"
labels = {team = "search"}
budget = {candidates = 30}
"""


class Issuer:
    def __init__(self):
        self.keys, self.down = {"one": ec.generate_private_key(ec.SECP256R1())}, False

    @contextlib.asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._handle))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield self
        await runner.cleanup()

    def token(self, kid="one", key=None, algorithm="ES256", **claims):
        usual = {"iss": self.url, "aud": ["ae"], "sub": SUBJECT, "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value}
        key = None if algorithm == "none" else key or self.keys[kid]
        if isinstance(key, ec.EllipticCurvePrivateKey):
            key = jwt.PyJWK(jwt.algorithms.ECAlgorithm.to_jwk(key, True))
        return jwt.encode(claims, key, algorithm, {"kid": kid})

    async def _handle(self, request):
        if self.down:
            return web.Response(status=502, text="<html>")
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        as_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        keys = [as_jwk(key.public_key(), True) | {"kid": kid} for kid, key in self.keys.items()]
        return web.json_response({"keys": keys})


@pytest.fixture
def issuer():
    with loop.entered(Issuer().serving()) as running:
        yield running


@pytest.fixture
def config(issuer, tmp_path):
    path = tmp_path / "oidc.toml"
    path.write_text(
        f'issuer = "{issuer.url}"\naudience = "ae"\n{GRANT}', "utf-8-sig", newline="\r\n"
    )
    return path


@pytest.fixture
def proxy(start_proxy, config):
    return start_proxy("local", options={"oidc_config": config})


def test_a_subject_gets_its_grant_and_the_audit_log_names_it(client, connect, issuer):
    pod = connect(issuer.token())
    made = pod.get_experiment(launch(pod))
    assert (made.owner, made.labels) == ("oidc:search", {"team": "search"})
    assert [each.subject for each in client.list_audit_entries()] == [SUBJECT]
    with pytest.raises(errors.FailedPreconditionError, match="11 candidates left"):
        launch(pod)


def test_a_token_that_is_not_the_issuers_for_this_proxy_is_refused(connect, issuer):
    for fault in (
        {"aud": "another"},
        {"aud": None},
        {"iss": "https://another.test"},
        {"exp": time.time() - 600},
        {"exp": None},
        {"sub": "system:serviceaccount:other:worker"},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"key": ec.generate_private_key(ec.SECP256R1()), "kid": "unknown"},
        {"key": jwt.PyJWK({"kty": "oct", "k": "x" * 44}), "algorithm": "HS256"},
        {"algorithm": "none"},
    ):
        with pytest.raises(errors.UnauthenticatedError):
            connect(issuer.token(**fault)).get_own_token()
    with pytest.raises(errors.UnauthenticatedError):
        connect("a.b.c").get_own_token()


def test_known_keys_outlast_an_outage_and_new_ones_are_fetched(connect, issuer):
    assert connect(issuer.token()).get_own_token()
    issuer.keys["two"], issuer.down = ec.generate_private_key(ec.SECP256R1()), True
    with pytest.raises(errors.UnavailableError, match="issuer's keys"):
        connect(issuer.token("two")).create_session("")
    assert connect(issuer.token(jti="another")).get_own_token()
    issuer.down = False
    assert connect(issuer.token("two")).get_own_token()


def test_a_change_of_the_file_holds_without_a_restart(client, connect, issuer, config):
    pod = connect(issuer.token())
    watch = pod.watch_experiment(launch(pod))
    next(watch)
    changed = config.read_text().replace('name = "search"', 'name = "eyes"')
    config.write_text(changed.replace("operator", "viewer"))
    with pytest.raises(errors.UnauthenticatedError, match="revoked"):
        list(watch)
    assert pod.get_own_token().role == pb.Role.ROLE_VIEWER


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("audience", "audiences", "audiences is not one of"),
        ("labels", "label", "no setting label"),
        ("operator", "boss", "one of the roles"),
        ("127.0.0.1", "issuer.test", "in clear"),
        ("[[grant]]", "[grant", "cannot be used"),
    ],
)
def test_a_bad_file_stops_the_start(start_proxy, config, old, new, said):
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(errors.Error, match=said):
        start_proxy("local", options={"oidc_config": config})
