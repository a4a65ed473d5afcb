"""The counters of tokens and cost agree with the experiments' own accounts, and never fall."""

import json

import pytest
from aiohttp import web

from ae_grpc import v1alpha as pb
from ae_grpc.api.generation import Generation
from tests.support import proxies
from tests.support.loop import eventually
from tests.support.monitoring import metrics_at
from tests.support.samples import SEED, config, evaluate_all, launch, score


def counted(proxy):
    metrics = metrics_at(f"http://{proxy.server.http_address}")
    tokens = (metrics["model_tokens_total", each] for each in ("input", "output"))
    return *tokens, pytest.approx(metrics["cost_total",])


@pytest.mark.usefixtures("no_tuning")
def test_a_run_is_counted_once_across_a_restart_and_stays_after_its_deletion(start_proxy, model):
    options = {"generation": Generation(model.url, "m"), "http": "127.0.0.1:0"}
    proxy = start_proxy("local", options, spending_interval=0.01)
    client, budget = proxy.client, pb.Budget(prices={"input": 1e4, "output": 1e5, "candidate": 5})
    name = client.launch_experiment(config(4, 1), SEED, score(-5), budget=budget).experiment
    evaluate_all(client, name, score(1))
    eventually(lambda: counted(proxy)[0] >= 100)  # Though nobody reads the experiment.
    proxy.restart(spending_interval=600)
    stored = client.get_summary(name).experiment.stats.input_token_count
    since_restart = counted(proxy)[0]
    assert since_restart < stored
    evaluate_all(client, name, score(2), score(3))
    assert client.get_summary(name).experiment.stats.input_token_count == 300
    assert counted(proxy)[0] == since_restart + 300 - stored

    before = counted(proxy)
    client.delete_experiment(name)
    assert counted(proxy) == before


@pytest.mark.usefixtures("no_tuning")
def test_the_cost_is_the_summarys(start_proxy, model):
    proxy = start_proxy("local", {"generation": Generation(model.url, "m"), "http": "127.0.0.1:0"})
    client, budget = proxy.client, pb.Budget(prices={"input": 1e4, "output": 1e5, "candidate": 5})
    name = client.launch_experiment(config(4, 1), SEED, score(-5), budget=budget).experiment
    evaluate_all(client, name, score(1), score(2), score(3))
    assert client.get_summary(name).spending.cost == pytest.approx(21)
    assert counted(proxy) == (300, 30, 21)


def test_googles_count_is_not_taken_twice_after_a_dip_nor_for_anothers_past(start_proxy, google):
    def reports(tokens):
        async def fault(request, proceed):
            body = json.loads((await proceed()).body)
            return web.json_response(body | {"stats": {"inputTokenCount": tokens}})

        google.always("GetAlphaEvolveExperiment", fault)
        proxy.client.get_experiment(name)
        return counted(proxy)[0]

    name = launch(start_proxy().client)
    proxy = start_proxy(options={"http": proxies.free_address()}, freshness=0)
    assert [reports(each) for each in (1000, 1500, 0, 1600)] == [0, 500, 500, 600]
