"""Reading all of an experiment's programs."""

import itertools
from collections.abc import AsyncIterator, Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.scores import covers, failure_of, scores_of


def every_program(
    client: AsyncClient, experiment: str, *, sources: bool = False, allow_stale: bool = False
) -> AsyncIterator[pb.AlphaEvolveProgram]:
    """Yields them newest first."""
    return client.list_programs(
        experiment, omit_content=not sources, allow_stale=allow_stale, page_size=1000
    )


async def history(
    client: AsyncClient, experiment: str, *, sources: bool = False, allow_stale: bool = False
) -> list[pb.AlphaEvolveProgram]:
    """Returns them oldest first. Google's times often tie, so a parent then comes first."""
    programs = every_program(client, experiment, sources=sources, allow_stale=allow_stale)
    found = [each async for each in programs][::-1]
    generation = _generations(found)
    return sorted(found, key=lambda p: (p.create_time.ToMicroseconds(), generation[p.name]))


def _generations(programs: Sequence[pb.AlphaEvolveProgram]) -> dict[str, int]:
    parents = {each.name: next(iter(each.parent_programs), "") for each in programs}
    generations: dict[str, int] = {}
    for name in list(parents):
        line = []
        while name in parents:  # Each is taken out once it is met, so even a cycle ends.
            line.append(name)
            name = parents.pop(name)
        generations.update(zip(reversed(line), itertools.count(generations.get(name, -1) + 1)))
    return generations


def pareto_front(
    programs: Sequence[pb.AlphaEvolveProgram], metrics: Sequence[str]
) -> list[pb.AlphaEvolveProgram]:
    """Returns those that no other beats on every metric, best on the first metric first."""
    wanted = set(metrics)
    scored = [
        ({metric: scores[metric] for metric in metrics}, each)
        for each in programs
        if wanted <= (scores := scores_of(each.evaluation)).keys()
        and not failure_of(each.evaluation)
    ]
    # In this order, only an earlier one can beat a later one.
    scored.sort(key=lambda pair: [*pair[0].values()], reverse=True)
    front: list[tuple[dict[str, float], pb.AlphaEvolveProgram]] = []
    for scores, program in scored:
        rivals = front[-1:] if len(metrics) <= 2 else reversed(front)
        if not any(covers(rival, scores) for rival, _ in rivals):
            front.append((scores, program))
    return [program for _, program in front]
