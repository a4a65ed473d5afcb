import contextlib

import pytest

from ae_grpc import Client, Endpoint
from ae_grpc import v1alpha as pb
from ae_grpc.api.tokens import ROLES
from tests.support.proxies import ENGINE


@pytest.fixture
def proxy(start_proxy):
    return start_proxy("local", options={"http": "127.0.0.1:0"})


@pytest.fixture
def connect(proxy):
    """Connects with a secret."""
    with contextlib.ExitStack() as stack:
        yield lambda secret: stack.enter_context(
            Client(Endpoint(proxy.endpoint.address, secret), ENGINE)
        )


@pytest.fixture
def member(client, connect):
    """Adds a token, and connects with it."""

    def add(name, role="operator", **rights):
        return connect(client.create_token(pb.Token(id=name, role=ROLES[role], **rights)).secret)

    return add
