"""Pages that stay right while rows come and go: a token holds the last row's sort key."""

import base64
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from ae_grpc.errors import InvalidArgumentError
from ae_proxy.base.database import Connection
from ae_proxy.base.settings import MAX_RESULT_BYTES

_DEFAULT_SIZE = 100
_MAX_SIZE = 1000
# Leaves room under the 4 MiB that a gRPC client accepts unless it is told otherwise.
_MAX_BYTES = 3 << 20


class PageRequest(Protocol):
    page_size: int
    page_token: str


def page_size_of(request: PageRequest) -> int:
    if request.page_size < 0:
        raise InvalidArgumentError("page_size must not be negative.")
    return min(request.page_size or _DEFAULT_SIZE, _MAX_SIZE)


class Pager:
    """One page of one query."""

    def __init__(self, request: PageRequest, query: object, key_length: int) -> None:
        """`query` is whatever must stay the same from page to page."""
        self._size = page_size_of(request)
        self._query = zlib.crc32(repr(query).encode())
        self._key_length = key_length
        self.after = self._decode(request.page_token) if request.page_token else None
        self.limit = self._size + 1  # The extra row shows whether there is another page.

    def cut(
        self, rows: Sequence[sqlite3.Row], sizes: Iterable[int]
    ) -> tuple[list[sqlite3.Row], str]:
        """Returns the page and the next token, given rows whose first columns are the key."""
        page: list[sqlite3.Row] = []
        total = 0
        for row, size in zip(rows, sizes, strict=True):
            total += size
            if page and (len(page) == self._size or total > _MAX_BYTES):
                return page, self.token_after(page[-1][: self._key_length])
            page.append(row)
        return page, ""

    def is_full(self, count: int, size: int) -> bool:
        """For a page that is put together one entry at a time. `size` is in bytes."""
        return count >= self._size or size > _MAX_BYTES - MAX_RESULT_BYTES

    def token_after(self, key: Iterable[float]) -> str:
        return base64.urlsafe_b64encode(json.dumps([self._query, *key]).encode()).decode()

    def _decode(self, token: str) -> list[float]:
        try:
            query, *key = json.loads(base64.urlsafe_b64decode(token[:2000]))
        except (ValueError, TypeError, RecursionError):
            query, key = None, []
        valid = all(type(n) is float or (type(n) is int and abs(n) < 1 << 63) for n in key)
        if query != self._query or len(key) != self._key_length or not valid:
            raise InvalidArgumentError("page_token is not from a request with these parameters.")
        return list(key)


def _stored_size(row: sqlite3.Row) -> int:
    return sum(len(each) for each in row if isinstance(each, bytes | str))


def page_by_id(
    db: Connection,
    request: PageRequest,
    query: str,
    size_of: Callable[[sqlite3.Row], int] = _stored_size,
    **equal: object,
) -> tuple[list[sqlite3.Row], str]:
    """Pages a query whose first column is a unique `id`, in that order.

    Each keyword names a column and the value that it must have. An empty value matches all.
    """
    conditions = "".join(f" AND {column} = ?" for column, value in equal.items() if value)
    parameters = [value for value in equal.values() if value]
    pager = Pager(request, (query, equal), 1)
    (after,) = pager.after or [0]
    paged = f"SELECT * FROM ({query}) WHERE id > ?{conditions} ORDER BY id LIMIT ?"
    rows = db.rows(paged, after, *parameters, pager.limit)
    return pager.cut(rows, map(size_of, rows))
