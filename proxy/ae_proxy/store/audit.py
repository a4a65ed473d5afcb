"""The audit log. It outlives the experiments and the tokens that it names."""

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.tokens import PROXY
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.paging import page_by_id

_TEXTS = ("caller", "subject", "method", "resource", "detail", "outcome", "request_id")
_INSERT = f"""INSERT INTO audit (time, of_results, {", ".join(_TEXTS)})
    VALUES (?, ?{", ?" * len(_TEXTS)})"""
_MAX_LENGTH = 2000


def add(tx: Transaction, /, now: float, *, of_results: bool = False, **texts: str) -> int:
    """Takes the text fields of an `AuditEntry`, and returns the entry's number."""
    values = (texts.get(each, "")[:_MAX_LENGTH] for each in _TEXTS)
    return tx.execute(_INSERT, (now, of_results, *values)).lastrowid or 0


def add_own(tx: Transaction, now: float, method: str, resource: str, why: str) -> None:
    """Notes what the proxy does by itself, under the name of the RPC that would do the same."""
    add(tx, now, caller=PROXY, method=method, resource=resource, detail=why, outcome="OK")


def conclude(tx: Transaction, entry: int, outcome: str, made: str) -> None:
    change = (
        "UPDATE audit SET outcome = ?, resource = coalesce(nullif(?, ''), resource) WHERE id = ?"
    )
    tx.run(change, outcome, made, entry)


def page(db: Connection, request: pb.ListAuditEntriesRequest) -> tuple[list[pb.AuditEntry], str]:
    """Filters after paging, so that a rare match costs many short reads and no long one."""
    query = f"SELECT * FROM audit {'' if request.include_results else 'WHERE NOT of_results'}"
    rows, token = page_by_id(db, request, query)
    since, within = request.start_time.ToMicroseconds() / 1e6, request.resource
    entries = [
        pb.AuditEntry(time=timestamp(row["time"]), **{each: row[each] for each in _TEXTS})
        for row in rows
        if row["time"] >= since
        and request.caller in ("", row["caller"])
        and (not within or f"{row['resource']}/".startswith(f"{within}/"))
    ]
    return entries, token
