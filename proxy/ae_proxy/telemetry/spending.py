"""Counters of tokens and money, which grow by what each read of an experiment adds to the last."""

from cachetools import LRUCache
from prometheus_client import CollectorRegistry, Counter

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import cost_of
from ae_proxy.store.experiments import Experiment

_Usage = tuple[int, ...]  # Input tokens, output tokens and candidates.


class Spending:
    """The last read is in the store, so a restart counts nothing twice and leaves nothing out."""

    def __init__(self, registry: CollectorRegistry) -> None:
        tokens = Counter(
            "ae_proxy_model_tokens", "Tokens that models took.", ["direction"], registry=registry
        )
        self._input, self._output = tokens.labels("input"), tokens.labels("output")
        self._cost = Counter("ae_proxy_cost", "At each experiment's prices.", registry=registry)
        # By experiment. A reply that lacks its stats must not have the next one counted in full.
        self._highest: LRUCache[int, _Usage] = LRUCache(10_000)

    def note(self, stored: Experiment, stats: pb.AlphaEvolveExperimentStats) -> None:
        free = (0, 0, stored.given_programs)
        before = _most(_usage(stored.resource.stats), self._highest.get(stored.id, free), free)
        self._highest[stored.id] = now = _most(before, _usage(stats))
        read, written, candidates = (new - old for new, old in zip(now, before, strict=True))
        self._input.inc(read)
        self._output.inc(written)
        self._cost.inc(cost_of(stored.budget.prices, read, written, candidates))


def _usage(stats: pb.AlphaEvolveExperimentStats) -> _Usage:
    return stats.input_token_count, stats.output_token_count, stats.candidates_count


def _most(*usages: _Usage) -> _Usage:
    return tuple(map(max, *usages))
