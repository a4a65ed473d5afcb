"""The names that people use for experiments and programs."""

import functools
import hashlib
import random


@functools.lru_cache(maxsize=1024)
def nickname(name: str) -> str:
    """Returns two words that depend on the name alone, and are those that Google's CLI shows."""
    import coolname  # It takes a while to load its words.

    coolname.replace_random(
        random.Random(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]))
    )
    try:
        return f"{'prog' if '/alphaEvolvePrograms/' in name else 'exp'}-{coolname.generate_slug(2)}"
    finally:
        coolname.replace_random(None)
