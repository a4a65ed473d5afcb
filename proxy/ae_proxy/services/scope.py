"""Lists of the proxy's own records, for one experiment or for all that a caller may see."""

import sqlite3

from ae_proxy.proxy import Proxy
from ae_proxy.store.paging import PageRequest, page_by_id


async def page_in_scope(
    proxy: Proxy, request: PageRequest, experiment: str, query: str, *parameters: object
) -> tuple[list[sqlite3.Row], str]:
    """Pages a query with the columns `id` (first), `experiment` and `name`."""
    if experiment:
        query = f"SELECT * FROM ({query}) WHERE experiment = ?"
        parameters += ((await proxy.experiments.find(experiment)).id,)
    rows, token = page_by_id(proxy.runtime.db.read, request, query, *parameters)
    return [row for row in rows if proxy.projects.allows(row["name"])], token
