"""Single programs. Without `experiment`, one is looked for in all, the newer first."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.aio.results import Listing
from ae_grpc.api.fields import texts_of
from ae_grpc.api.scores import make_evaluation
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import Error
from ae_grpc.names import ExperimentName
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.lookup import find_program, find_summary, nickname
from ae_grpc.results.ranking import get_seed
from ae_grpc.worker import by_hand


class Diff(NamedTuple):
    """`text` is a unified diff from `base` to `program`, which are full names."""

    program: str
    base: str
    text: str


async def get_program(
    client: AsyncClient, program: str, experiment: str = ""
) -> pb.AlphaEvolveProgram:
    """Returns a program with its source and insights."""
    return await client.get_program(await find_program(client, program, experiment))


async def diff_program(
    client: AsyncClient, program: str, experiment: str = "", *, seed: bool = False
) -> Diff:
    """Returns what a program changed in its first parent, or in the `seed`."""
    found = await get_program(client, program, experiment)
    if seed:
        base = await get_seed(client, await client.get_summary(ExperimentName.within(found.name)))
    elif found.parent_programs:
        base = await client.get_program(found.parent_programs[0])
    else:
        raise Error(
            f"{nickname(found.name)} has no parent.", remedy="See `ae program show --code`."
        )
    changes = unified_diff(texts_of(base.content), texts_of(found.content))
    return Diff(found.name, base.name, changes)


async def acquire_programs(
    client: AsyncClient,
    experiment: str,
    count: int = 1,
    *,
    folder: str | os.PathLike[str] | None = None,
) -> Listing:
    """Takes up to `count` candidates for 30 minutes, and saves each in `folder` by its nickname."""
    summary = await find_summary(client, experiment)
    name, place = summary.experiment.name, Path(folder) if folder else None
    return Listing(summary, await by_hand.acquire(client, name, count, place))


async def submit_result(
    client: AsyncClient,
    experiment: str,
    program: str,
    scores: Mapping[str, float] | None = None,
    *,
    failure: str = "",
    lock_token: str = "",
) -> pb.Receipt:
    """Records scores as measured, or a failure. The token is by default `acquire_programs`'s."""
    summary = await find_summary(client, experiment)
    result = pb.Result(
        program=await find_program(client, program, summary.experiment.name),
        lock_token=lock_token,
        evaluation=make_evaluation(scores or {}),
        failure=failure,
    )
    return await by_hand.submit(client, summary, result)
