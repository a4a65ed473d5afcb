"""The proxy's state in `proxy.db`. All of its SQL is here, as named operations.

An operation that writes announces the experiment's row ID, or `OUTBOX`, to those who wait.
"""

from ae_proxy.base.migrations import sql_in

# Add to the end, and never edit one that has been released.
MIGRATIONS = [
    sql_in("store/migrations/catalog_1.sql", "store/migrations/proxy_1.sql"),
    sql_in("store/migrations/proxy_2.sql"),
    sql_in("store/migrations/proxy_3.sql"),
    sql_in("store/migrations/catalog_2.sql", "store/migrations/proxy_4.sql"),
]
