"""The fixture `ae_proxy`, which pytest finds wherever ae-grpc is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ae_grpc.testing import ThrowawayProxy


@pytest.fixture
def ae_proxy(monkeypatch: pytest.MonkeyPatch) -> Iterator["ThrowawayProxy"]:
    """A throwaway proxy with the local engine, which the environment points at."""
    from ae_grpc.testing import throwaway_proxy  # Other tests need not wait for grpc to load.

    with throwaway_proxy() as proxy:
        for name, value in proxy.environment.items():
            monkeypatch.setenv(name, value)
        yield proxy
