"""The contract holds for both clients and both upstreams."""

import pytest

from ae_grpc import AsyncClient
from tests.support import loop
from tests.support.proxies import ENGINE


@pytest.fixture(params=["local", "google-live", "google-reference"])
def proxy(request, start_proxy, google):
    if request.param == "local":
        return start_proxy("local")
    google.like = request.param.removeprefix("google-")
    return start_proxy()


@pytest.fixture(params=["blocking", "asyncio"])
def client(request, proxy):
    if request.param == "blocking":
        yield proxy.client
    else:
        with loop.entered(loop.call(AsyncClient, proxy.endpoint, ENGINE)) as client:
            yield loop.Blocking(client)
