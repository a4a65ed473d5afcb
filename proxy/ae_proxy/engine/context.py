"""What the engine's handlers take from the world, so that a test can fix it."""

import random
import secrets
from dataclasses import dataclass

from ae_grpc.generation import Generation


@dataclass(frozen=True)
class Context:
    now: float
    generation: Generation
    lock_seconds: float

    def random_for(self, purpose: int) -> random.Random:
        seed = self.generation.seed
        return random.Random(secrets.token_hex(8) if seed is None else f"{seed} {purpose}")


def new_id() -> str:
    """Returns an ID like Google's: digits that say nothing of order."""
    return str(10**17 + secrets.randbelow(9 * 10**17))
