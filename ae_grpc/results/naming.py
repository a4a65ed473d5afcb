"""Finding experiments by the names that people use for them."""

import hashlib
import random

import coolname

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import Error
from ae_grpc.names import ANY, ExperimentName, SessionName


def nickname(experiment: str) -> str:
    """Returns two words that depend on the experiment's name alone."""
    seed = hashlib.sha256(experiment.encode()).digest()[:8]
    coolname.replace_random(random.Random(int.from_bytes(seed)))
    try:
        return f"exp-{coolname.generate_slug(2)}"
    finally:
        coolname.replace_random(None)


async def list_experiments(client: AsyncClient) -> list[pb.AlphaEvolveExperiment]:
    """Returns, newest first, those of the client's engine or else all that the proxy knows."""
    if client.engine:
        found = [e async for e in client.list_experiments(SessionName.under(client.engine, ANY))]
    else:
        known = client.list_known_experiments()
        found = [await client.get_experiment(each.name, allow_stale=True) async for each in known]
    return sorted(found, key=lambda each: each.create_time.ToMicroseconds(), reverse=True)


async def find_experiment(client: AsyncClient, wanted: str) -> ExperimentName:
    """Takes a nickname, an ID or a full name. Upstream is asked only if the proxy has no match."""
    if "/" in wanted:
        return ExperimentName(wanted)
    matches = _matching(wanted, [each async for each in client.list_known_experiments()])
    if not matches and client.engine:
        matches = _matching(wanted, await list_experiments(client))
    if not matches:
        raise Error(f"There is no experiment {wanted!r}.", remedy="See `ae experiment list`.")
    if len(matches) > 1:
        listed = "".join(f"\n{name}" for name in matches)
        raise Error(f"{wanted!r} fits several experiments:{listed}", remedy="Give the full name.")
    return matches[0]


def _matching(wanted: str, experiments: list[pb.AlphaEvolveExperiment]) -> list[ExperimentName]:
    slug = wanted.lower().removeprefix("exp-")
    names = (ExperimentName(each.name) for each in experiments)
    return [name for name in names if wanted == name.id or nickname(name) == f"exp-{slug}"]
