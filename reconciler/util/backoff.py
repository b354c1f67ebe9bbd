"""How long to wait before trying again."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Double with each earlier failure; the jitter keeps replicas out of step."""
        ceiling = self.first * 2.0 ** min(failures, 32)
        return min(ceiling * random.uniform(1, 1.25), self.longest * random.uniform(0.9, 1))
