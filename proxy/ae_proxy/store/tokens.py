"""Named tokens, and the hashes of their secrets."""

from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_proxy.base.database import Connection, Transaction


class Secret(NamedTuple):
    """Whose it is, and when a rotation ends it."""

    token: str
    expiry: float | None


def every_token(db: Connection) -> list[pb.Token]:
    return [pb.Token.FromString(token) for (token,) in db.rows("SELECT token FROM tokens")]


def by_id(db: Connection, token_id: str) -> pb.Token | None:
    stored = db.value("SELECT token FROM tokens WHERE id = ?", token_id)
    return pb.Token.FromString(stored) if stored else None


def secrets_by_hash(db: Connection) -> dict[bytes, Secret]:
    rows = db.rows("SELECT sha256, token, expiry FROM token_secrets")
    return {sha256: Secret(token, expiry) for sha256, token, expiry in rows}


def save(tx: Transaction, token: pb.Token) -> None:
    insert = "INSERT INTO tokens VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET token = ?2"
    tx.run(insert, token.id, token.SerializeToString())


def add_secret(tx: Transaction, token_id: str, sha256: bytes, now: float, grace: float) -> None:
    """The token's earlier secrets then last for `grace` seconds at most."""
    tx.run("DELETE FROM token_secrets WHERE expiry < ?", now)
    change = "UPDATE token_secrets SET expiry = min(coalesce(expiry, ?1), ?1) WHERE token = ?2"
    tx.run(change, now + grace, token_id)
    tx.run("INSERT INTO token_secrets VALUES (?, ?, NULL)", sha256, token_id)


def delete(tx: Transaction, token_id: str) -> None:
    tx.run("DELETE FROM tokens WHERE id = ?", token_id)
