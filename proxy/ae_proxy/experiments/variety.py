"""Picking programs that are both good and unlike each other."""

import itertools
import re
from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.blocks import evolving_text
from ae_proxy.base.turns import in_turns

_TOKEN = re.compile(r"[\w.]+|\S")
_RUN = 3  # Tokens in a row that are compared as one, so that their order counts.
_WEIGHT_OF_THE_LAST = 0.5


async def most_varied(
    ranked: Sequence[pb.AlphaEvolveProgram], count: int
) -> list[pb.AlphaEvolveProgram]:
    """Takes the best, and then always the one that is furthest from all that are taken.

    A better rank counts for a little. They come back best first, and no two are the same.
    """
    shapes = [_shape_of(each) async for each in in_turns(ranked)]
    taken, distances = [0], [1.0] * len(ranked)
    while len(taken) < count:
        latest = shapes[taken[-1]]
        async for n, shape in in_turns(enumerate(shapes)):
            shared = len(shape & latest)
            either = len(shape) + len(latest) - shared
            distances[n] = min(distances[n], (either - shared) / max(1, either))
        worth = [
            distance * (1 - (1 - _WEIGHT_OF_THE_LAST) * rank / len(ranked))
            for rank, distance in enumerate(distances)
        ]
        if not max(worth):
            break
        taken.append(worth.index(max(worth)))
    return [ranked[n] for n in sorted(taken)]


def _shape_of(program: pb.AlphaEvolveProgram) -> set[int]:
    """Hashes, since the collector would have to walk a million tuples."""
    tokens = _TOKEN.findall(evolving_text(program.content))
    return set(map(hash, itertools.zip_longest(*(tokens[n:] for n in range(_RUN)))))
