"""How long to wait before trying again."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Exponential back-off with jitter, in seconds."""

    first: float
    longest: float

    def delay(self, failures: int, at_least: float = 0) -> float:
        """Returns the wait after `failures` failures in a row, from 1 on."""
        ceiling = min(self.longest, self.first * (1 << min(failures - 1, 30)))
        return max(at_least, random.uniform(ceiling / 2, ceiling))
