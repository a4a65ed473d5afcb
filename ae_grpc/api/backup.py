"""A backup of a state folder: one ZIP file with a manifest, the databases and the token."""

import contextlib
import io
import json
import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any

from ae_grpc import __version__
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.errors import Error, FailedPreconditionError

FORMAT = 1
DATABASES = {"proxy.db": 4, "engine.db": 4}  # Each with the newest format that this release reads.

_MANIFEST = "ae-backup.json"
_TOKEN = "token"
_CHUNK_BYTES = 1 << 20
# A commit of the proxy's waits for whatever else the disk has to write or free. So a backup syncs
# this much at a time, and never leaves it more.
_STEP_BYTES = 4 << 20
_SPARE_BYTES = 64 << 20  # Of the disk, for the proxy's own writes.
# What `zipfile` and `json` raise for bytes that are not as they were written.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    sqlite3.DatabaseError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Snapshot:
    """A state folder as it was when this was made. It holds up no writer.

    A result is delivered in `engine.db` first and in `proxy.db` afterwards, so copies from two
    moments would disagree about it. A proxy makes this within one turn of its event loop, in which
    nothing passes between the two. They are then as a crash would have left them.
    """

    def __init__(self, folder: StateFolder) -> None:
        self._token = folder.token_file.read_bytes() if folder.token_file.exists() else None
        self._readers: dict[Path, sqlite3.Connection] = {}
        try:
            for path in filter(Path.exists, (folder.path / name for name in DATABASES)):
                self._readers[path] = reader = _connect(path, "mode=rw")
                reader.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            self.close()
            raise FailedPreconditionError(f"Cannot read {path}: {error}.") from None

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def chunks(self, scratch: Path) -> Generator[bytes, None, None]:
        """Yields the backup. It copies the databases into `scratch`, and closes the snapshot."""
        try:
            with tempfile.TemporaryDirectory(prefix=".ae-backup-", dir=scratch) as name:
                files = self._copy_to(Path(name))
                self.close()  # The proxy's write-ahead log grows for as long as it is open.
                for each in files:
                    if each.name in DATABASES:
                        _check(each)
                yield from filter(None, _zipped(files))
                for each in files:
                    _shrink_away(each)
        except (sqlite3.Error, OSError) as error:
            raise FailedPreconditionError(f"Cannot back up the state: {error}.") from None

    def _copy_to(self, folder: Path) -> list[Path]:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        needed = _SPARE_BYTES + sum(r.execute(size).fetchone()[0] for r in self._readers.values())
        if (free := shutil.disk_usage(folder).free) < needed:
            raise FailedPreconditionError(
                f"A backup needs {needed >> 20} MiB in {folder.parent}, and {free >> 20} are free."
            )
        for path, reader in self._readers.items():
            _copy(reader, folder / path.name)
        if self._token:
            (folder / _TOKEN).write_bytes(self._token)
        return sorted(folder.iterdir())


def _copy(reader: sqlite3.Connection, path: Path) -> None:
    with path.open("wb") as file, contextlib.closing(sqlite3.connect(path)) as copy:
        copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        reader.backup(copy, pages=_STEP_BYTES // 4096, progress=lambda *_: _sync(file))


def _shrink_away(path: Path) -> None:
    with path.open("r+b") as file:
        for size in reversed(range(0, path.stat().st_size, 4 * _STEP_BYTES)):
            file.truncate(size)
            _sync(file)


@contextlib.contextmanager
def writing(file: Path) -> Iterator[Callable[[bytes], object]]:
    """The file is private, and gets its name once it is whole. It replaces only another backup."""
    if not file.parent.is_dir():
        raise Error(f"There is no folder {file.parent}.")
    if file.exists() and not _is_backup(file):
        raise Error(f"{file} exists, and is not a backup.", remedy="Give another name.")
    descriptor, draft = tempfile.mkstemp(prefix=".ae-backup-", dir=file.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:

            def write(data: bytes) -> None:
                steps = stream.tell() // _STEP_BYTES
                stream.write(data)
                if stream.tell() // _STEP_BYTES > steps:
                    _sync(stream)

            yield write
            _sync(stream)
        Path(draft).replace(file)
        _sync_folder(file.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def back_up_stopped(folder: StateFolder, file: Path) -> None:
    if not (folder.path / "proxy.db").exists():
        raise Error(f"{folder.path} holds no proxy's state.")
    with folder.holding("Leave out --state, and give its address with --proxy."):
        folder.require_whole()
        snapshot = Snapshot(folder)
    with contextlib.closing(snapshot), writing(file) as write:
        for chunk in snapshot.chunks(file.parent):
            write(chunk)


def restore(file: Path, folder: StateFolder) -> None:
    """Fills a folder that has no state. A token that is there already stays."""
    with file.open("rb") as stream:
        with _reading(file):
            archive = zipfile.ZipFile(stream)
            names = _names_in(archive)
        was_there = folder.path.exists()
        folder.create()
        try:
            with folder.holding("Stop it, or give another --state."), _restoring(folder) as drafts:
                with _reading(file):
                    for name in names:
                        _extract(archive, drafts / name)
                for name in names:
                    if not (folder.path / name).exists():
                        (drafts / name).replace(folder.path / name)
        except BaseException:
            if not (was_there or folder.is_in_use() or _databases_in(folder)):
                shutil.rmtree(folder.path)
            raise


@contextlib.contextmanager
def _restoring(folder: StateFolder) -> Iterator[Path]:
    """No proxy starts while the drafts' folder exists, so even a crash leaves nothing half done."""
    drafts = folder.restoring_folder

    def undo() -> None:
        for each in _databases_in(folder):
            each.unlink()
        shutil.rmtree(drafts)

    if drafts.exists():
        undo()
    if found := _databases_in(folder):
        raise Error(
            f"{folder.path} holds state already ({found[0].name}).",
            remedy="Move that away, or give another --state.",
        )
    drafts.mkdir(mode=0o700)
    try:
        _sync_folder(folder.path)
        yield drafts
        _sync_folder(folder.path)
    except BaseException:
        undo()
        raise
    shutil.rmtree(drafts)
    _sync_folder(folder.path)


def _databases_in(folder: StateFolder) -> list[Path]:
    paths = (folder.path / f"{name}{end}" for name in DATABASES for end in ("", "-wal", "-shm"))
    return [each for each in paths if each.exists()]


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Error(f"{file} is damaged, cut short or not a backup ({error}).") from None


def _names_in(archive: zipfile.ZipFile) -> list[str]:
    """The manifest lists them, or damage to the ZIP's own directory could hide one."""
    manifest = json.loads(archive.read(_MANIFEST))
    _require_known("The backup", manifest["format"], FORMAT)
    names = list(manifest["files"])
    if "proxy.db" not in names or not set(names) <= {*DATABASES, _TOKEN}:
        raise ValueError("it lists other files than a backup has")
    return names


def _extract(archive: zipfile.ZipFile, path: Path) -> None:
    path.touch(mode=0o600)
    with archive.open(path.name) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target, _CHUNK_BYTES)
        _sync(target)
    if path.name in DATABASES:
        _require_known(f"The backup's {path.name}", _check(path), DATABASES[path.name])


def _require_known(what: str, found: int, newest: int) -> None:
    if found > newest:
        raise Error(
            f"{what} has format version {found}, and this release reads up to {newest}.",
            remedy="Upgrade ae-grpc.",
        )


def _check(copy: Path) -> int:
    """Reads all of a database, and returns its format version."""
    with contextlib.closing(_connect(copy, "immutable=1")) as db:
        if (verdict := db.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"{copy.name} is damaged: {verdict.splitlines()[-1]}")
        return int(db.execute("PRAGMA user_version").fetchone()[0])


def _connect(path: Path, option: str) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?{option}"
    return sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)


class _Pipe(io.RawIOBase):
    """Keeps what is written until it is taken. As it cannot seek, `zipfile` does not go back."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _zipped(files: list[Path]) -> Iterator[bytes]:
    manifest = {"format": FORMAT, "release": __version__, "files": [each.name for each in files]}
    with zipfile.ZipFile(pipe := _Pipe(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for path in files:
            with (
                path.open("rb") as source,
                archive.open(path.name, "w", force_zip64=True) as target,
            ):
                while data := source.read(_CHUNK_BYTES):
                    target.write(data)
                    yield pipe.take()
    yield pipe.take()


def _is_backup(file: Path) -> bool:
    with contextlib.suppress(*_DAMAGE):
        if file.is_file():
            with zipfile.ZipFile(file) as archive:
                return _MANIFEST in archive.namelist()
    return False


def _sync(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def _sync_folder(path: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
