"""The two clients offer the same, and all of the API."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from ae_grpc import AsyncClient, Client, Endpoint, errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import METHODS, method_of
from tests.client.described import DESCRIBED


def public(owner):
    members = inspect.getmembers(owner, inspect.isfunction)
    return {name: each for name, each in members if not name.startswith("_")}


def test_both_clients_have_a_method_for_every_rpc():
    assert public(Client).keys() == public(AsyncClient).keys()
    assert DESCRIBED.keys() <= public(Client).keys()
    reached = set()
    for name, describe in DESCRIBED.items():
        required = [
            p for p in inspect.signature(describe).parameters.values() if p.default is p.empty
        ]
        program = [pb.AlphaEvolveProgram()] if name.endswith("_lease") else None
        reached.add(method_of(describe(*program or [None] * len(required)).request))
    assert reached == set(METHODS.values())


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("evaluation.runner.forker", {"grpc", "threading", "random"}),
        ("cli.app", {"grpc"}),
        ("client.target", {"aiohttp", "rich", "typer", "psutil", "google.auth", "ae_grpc.task"}),
    ],
)
def test_what_must_fork_or_start_quickly_imports_little(module, unwanted):
    code = f"import sys, ae_grpc.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert unwanted.intersection(loaded) == set()


def test_a_server_that_lacks_a_call_is_said_to_need_an_upgrade():
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with (
        Client(Endpoint(f"127.0.0.1:{port}", "token")) as client,
        pytest.raises(errors.UnimplementedError) as caught,
    ):
        next(client.list_best_programs("any"))
    server.stop(None)
    assert "upgrade" in caught.value.remedy
