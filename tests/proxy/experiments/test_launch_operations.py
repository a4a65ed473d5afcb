"""Launching as a long-running operation."""

import pytest

from ae_grpc import errors
from ae_grpc import v1alpha as pb
from tests.support import faults
from tests.support.loop import eventually
from tests.support.proxies import ENGINE
from tests.support.samples import SEED, assert_launched_once, config, score


def begin(client, **kwargs):
    return client.begin_launch(config(), SEED, score(1), request_id="r", **kwargs)


def test_it_goes_on_through_an_outage_and_a_restart(proxy, client, google):
    google.always("StartExperiment", faults.refuse(503, "UNAVAILABLE", "down"))
    operation = begin(client)
    eventually(lambda: google.calls["StartExperiment"] > 6)
    proxy.restart()
    waited, progress = client.wait_operation(operation.name, 0.1), pb.Launch()
    waited.metadata.Unpack(progress)
    assert not waited.done
    assert (progress.request_id, progress.state) == ("r", progress.STATE_LAUNCHING)
    with pytest.raises(errors.FailedPreconditionError):
        client.delete_operation(operation.name)
    google.heal()
    assert client.wait(operation, 30).name == progress.experiment
    assert_launched_once(client, google, progress.experiment)
    assert (
        [begin(client)]
        == [*client.list_operations(ENGINE)]
        == [client.get_operation(operation.name)]
    )
    client.delete_operation(operation.name)
    with pytest.raises(errors.NotFoundError):
        client.get_operation(operation.name)


def test_a_refusal_is_its_error_and_a_repeat_tries_again(client, google):
    google.always("CreateAlphaEvolveExperiment", faults.refuse(403, "PERMISSION_DENIED", "no"))
    first = begin(client)
    with pytest.raises(errors.PermissionDeniedError):
        client.wait(first, 30)
    google.heal()
    again = begin(client)
    assert again.name == first.name
    assert_launched_once(client, google, client.wait(again, 30).name)


def test_a_bad_request_is_refused_at_once(client):
    with pytest.raises(errors.InvalidArgumentError):
        begin(client, main_metric="another")
    assert not [*client.list_operations(ENGINE)]
