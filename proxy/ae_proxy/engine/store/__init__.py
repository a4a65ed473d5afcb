"""The engine's state in `engine.db`, as named operations. Its programs are in the catalogue."""

import json

from ae_proxy.base.migrations import Migration, sql_in


def tuner_state_4(text: str) -> str:
    """Renames the ways in a state from format 1, which later formats left as it was.

    It kept a centre even while it took no samples, which it did until its fifth epoch.
    """
    if "nudging" not in (old := json.loads(text)):
        return text
    is_sampling = old["drifting"]["samples"] and old["epoch"] < 5
    state = {
        "sites": old["nudging"],
        "covariance": old["striding"],
        "gradient": old["drifting"] | ({} if is_sampling else {"centre": []}),
        "newton": {},
        "best": old["best"],
    }
    return json.dumps(state)


# Add to the end, and never edit one that has been released.
MIGRATIONS: list[Migration] = [
    sql_in("store/migrations/catalog_1.sql", "engine/store/migrations/engine_1.sql"),
    sql_in("engine/store/migrations/engine_2.sql"),
    sql_in("engine/store/migrations/engine_3.sql"),
    (
        sql_in("store/migrations/catalog_2.sql", "engine/store/migrations/engine_4.sql"),
        tuner_state_4,
    ),
]
