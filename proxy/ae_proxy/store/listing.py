"""Pages of the catalogue's programs: by age, by any metrics, and the best."""

import math
import re
import sqlite3
from collections.abc import Iterator, Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.ordering import SortKey, parse_order
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import id_of
from ae_proxy.base.database import Connection
from ae_proxy.store.catalog import fill, name_of, row_id_of, sources_of
from ae_proxy.store.paging import Pager

_SCORED = """SELECT s.score, p.id AS id, p.head AS head, p.size AS size
    FROM scores s CROSS JOIN programs p ON p.id = s.program
    WHERE s.experiment = ? AND s.metric = ?"""
_MAX_FILTER_LENGTH = 1000
_FILTER_TERM = re.compile(r"""(?:state(?:_?filter)?\s*=\s*)?(['"]?)(\w+)\1""", re.IGNORECASE)
_LAST = "9e999"  # SQLite's infinity, which is where a missing score sorts.


def parse_filter(text: str) -> list[int]:
    """Returns the states that a `state_filter` asks for, or none if it asks for all."""
    if len(text) > _MAX_FILTER_LENGTH:
        raise InvalidArgumentError(f"state_filter exceeds {_MAX_FILTER_LENGTH} characters.")
    states: list[int] = []
    for term in re.split(r"\sOR\s", text, flags=re.IGNORECASE) if text.strip() else ():
        match = _FILTER_TERM.fullmatch(term.strip())
        if not match or (state := dict(ProgramState.items()).get(match[2].upper())) is None:
            raise InvalidArgumentError(
                f"{term.strip()!r} is not a state filter. Give one of "
                f"{', '.join(ProgramState.keys()[1:])}, or terms like state_filter = 'COMPLETED' "
                "joined by OR."
            )
        states += [state] if state else []
    return states


def list_programs(
    db: Connection,
    experiment: int,
    request: pb.ListAlphaEvolveProgramsRequest,
    among: Sequence[int] | None = None,
) -> pb.ListAlphaEvolveProgramsResponse:
    """Returns one page. A program whose source is not stored comes without content.

    With a filter or an order, it may have to read a row of every program.
    """
    states, keys = parse_filter(request.state_filter), parse_order(request.order_by)
    pager = Pager(request, (experiment, states, keys, request.oldest_first), len(keys) + 2)
    conditions = [f"p.state IN ({_listed(states)})"] if states else []
    conditions += [] if among is None else [f"p.id IN ({_listed(among)})"]
    values: dict[str, object] = {"experiment": experiment}
    values |= {f"metric{i}": key.metric for i, key in enumerate(keys)}
    values |= {f"after{i}": value for i, value in enumerate(pager.after or ())}
    rows: list[sqlite3.Row] = []
    for query in _queries(keys, conditions, oldest=request.oldest_first, later=bool(pager.after)):
        rows += db.execute(query, values | {"limit": pager.limit - len(rows)})
    page, token = _cut(db, pager, rows, omit_content=request.omit_content)
    response = pb.ListAlphaEvolveProgramsResponse(next_page_token=token)
    for head, source in page:
        fill(response.alpha_evolve_programs.add(), head, source)
    return response


def list_best(
    db: Connection, experiment: int, seed: str, request: pb.ListBestProgramsRequest
) -> tuple[list[pb.AlphaEvolveProgram], str]:
    """Returns a page, by `request.metric` and then `ordering.tie_break`, and the next token."""
    pager = Pager(request, (experiment, request.metric), 2)
    score, last = pager.after or (math.inf, 0)
    seed_row, scope = row_id_of(db, seed) or 0, (experiment, request.metric)
    last_id = "" if last in (0, seed_row) else id_of(name_of(db, int(last)))
    # The index has the order of all but the seed. It is entered once for the ties, once below them.
    others = f"{_SCORED} AND s.program != ? AND {{}} ORDER BY s.score DESC, s.tie_break LIMIT ?"
    tied = others.format("s.score = ? AND s.tie_break > ?")
    rows = db.rows(tied, *scope, seed_row, score, last_id, pager.limit)
    rows += db.rows(others.format("s.score < ?"), *scope, seed_row, score, pager.limit - len(rows))
    own = db.rows(f"{_SCORED} AND s.program = ? AND s.score < ?", *scope, seed_row, score)
    rows = sorted(own + rows, key=lambda row: -row["score"])
    page, token = _cut(db, pager, rows, omit_content=request.omit_content)
    return [fill(pb.AlphaEvolveProgram(), *each) for each in page], token


def _cut(
    db: Connection, pager: Pager, rows: list[sqlite3.Row], *, omit_content: bool
) -> tuple[list[tuple[bytes, bytes | None]], str]:
    """Returns the head and the source of each program that fits the page, and the next token."""
    sizes = (len(row["head"]) + (0 if omit_content else row["size"]) for row in rows)
    page, token = pager.cut(rows, sizes)
    sources = {} if omit_content else sources_of(db, [row["id"] for row in page])
    return [(row["head"], sources.get(row["id"])) for row in page], token


def _queries(
    keys: list[SortKey], conditions: list[str], *, oldest: bool, later: bool
) -> Iterator[str]:
    """Yields a query for each stretch of an index that a page, or a `later` one, goes through."""
    sign, way, beyond = ("", "ASC", ">") if oldest else ("-", "DESC", "<")
    # Each sort key is turned so that it ascends, and a page starts after the last row's keys.
    columns = [
        f"coalesce({'-' if key.descending else ''}s{i}.score, {_LAST})"
        for i, key in enumerate(keys)
    ] + [f"{sign}p.created", f"{sign}p.id"]
    joins = [
        f"LEFT JOIN scores s{i} ON s{i}.program = p.id AND s{i}.metric = :metric{i}"
        for i in range(len(keys))
    ]
    order = [*columns[1 : len(keys)], f"p.created {way}", f"p.id {way}"]
    if later:
        after = ", ".join(f":after{i}" for i in range(len(columns)))
        conditions = [*conditions, f"({', '.join(columns)}) > ({after})"]

    def query(tables: list[str], where: list[str], order: list[str]) -> str:
        return f"""SELECT {", ".join(columns)}, p.id AS id, p.head AS head, p.size AS size
            FROM {" ".join(tables)} WHERE {" AND ".join(where + conditions)}
            ORDER BY {", ".join(order)} LIMIT :limit"""

    # On a later page, what is added to `where` only gives a place to enter the index.
    tables, where = ["programs p", *joins], ["p.experiment = :experiment"]
    if keys:  # Those that have the first metric come from its index, and the rest from theirs.
        down = keys[0].descending
        start = ["s0.score <= -:after0" if down else "s0.score >= :after0"] if later else []
        yield query(
            ["scores s0 CROSS JOIN programs p ON p.id = s0.program", *joins[1:]],
            ["s0.experiment = :experiment", "s0.metric = :metric0", *start],
            ["s0.score DESC" if down else "s0.score", *order],
        )
        yield query(tables, [*where, "s0.score IS NULL"], order)
    elif later:
        same_time = f"p.created = {sign}:after0 AND p.id {beyond} {sign}:after1"
        yield query(tables, [*where, same_time], order)
        yield query(tables, [*where, f"p.created {beyond} {sign}:after0"], order)
    else:
        yield query(tables, where, order)


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
