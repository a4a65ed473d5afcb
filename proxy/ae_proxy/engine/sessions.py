"""The engine's sessions. Any engine name exists, as soon as it is used."""

from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.errors import AlreadyExistsError, NotFoundError, UnimplementedError
from ae_grpc.names import DEFAULT_ENGINE, EngineName, SessionName
from ae_grpc.times import timestamp
from ae_proxy.engine.context import Context, new_id
from ae_proxy.store.connection import Connection, Transaction
from ae_proxy.store.paging import page_by_id


def list_engines(
    db: Connection, request: pb.ListEnginesRequest, _: Context
) -> pb.ListEnginesResponse:
    used = [row[0] for row in db.rows("SELECT DISTINCT engine FROM sessions")]
    names = {EngineName(name) for name in used if name.startswith(f"{request.parent}/")}
    names.add(EngineName.under(request.parent, DEFAULT_ENGINE))
    engines = [pb.Engine(name=name, display_name=name.id) for name in sorted(names)]
    return pb.ListEnginesResponse(engines=engines)


def create(tx: Transaction, request: pb.CreateSessionRequest, context: Context) -> pb.Session:
    session = pb.Session()
    session.CopyFrom(request.session)
    session.name = SessionName.under(request.parent, request.session_id or new_id())
    session.state = pb.Session.IN_PROGRESS
    session.start_time.CopyFrom(timestamp(context.now))
    insert = "INSERT OR IGNORE INTO sessions (name, engine, resource) VALUES (?, ?, ?)"
    if not tx.run(insert, session.name, request.parent, session.SerializeToString()):
        raise AlreadyExistsError(f"The session {session.name} exists already.")
    return session


def load(db: Connection, name: str) -> pb.Session:
    if not (resource := db.value("SELECT resource FROM sessions WHERE name = ?", name)):
        raise NotFoundError(f"There is no session {name}.")
    return pb.Session.FromString(resource)


def get(db: Connection, request: pb.GetSessionRequest, _: Context) -> pb.Session:
    return load(db, request.name)


def list_all(
    db: Connection, request: pb.ListSessionsRequest, _: Context
) -> pb.ListSessionsResponse:
    if request.filter or request.order_by:
        raise UnimplementedError("The local engine does not filter or sort sessions.")
    query = "SELECT id, resource FROM sessions WHERE engine = ?"
    rows, token = page_by_id(db, request, query, request.parent)
    sessions = [pb.Session.FromString(row["resource"]) for row in rows]
    return pb.ListSessionsResponse(sessions=sessions, next_page_token=token)


def delete(tx: Transaction, request: pb.DeleteSessionRequest, _: Context) -> Empty:
    tx.run("DELETE FROM sessions WHERE name = ?", load(tx, request.name).name)
    return Empty()
