"""The files in a proxy's state folder that its clients read too."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from ae_grpc.errors import Error

if TYPE_CHECKING:
    import filelock

_LOCK_PATIENCE_SECONDS = 1  # A client that only probes the lock holds it for an instant.


def private_home() -> Path:
    """Returns the folder that holds the state of this user's private proxies."""
    return Path(
        os.environ.get("AE_STATE_HOME") or platformdirs.user_state_path("ae-grpc")
    ).absolute()


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def token_file(self) -> Path:
        return self.path / "token"

    @property
    def address_file(self) -> Path:
        """Once the proxy takes calls, holds its gRPC address, and on a second line its HTTP."""
        return self.path / "address"

    @property
    def log_file(self) -> Path:
        """Where a private proxy logs."""
        return self.path / "proxy.log"

    @property
    def earlier_log_file(self) -> Path:
        """The log of the private proxy before this one, which says why that ended."""
        return self.path / "proxy.log.1"

    @property
    def scratch_folder(self) -> Path:
        """Holds the copies from which a running proxy streams a backup."""
        return self.path / ".ae-backing-up"

    @property
    def restoring_folder(self) -> Path:
        """Exists from the start of a restore until it is complete."""
        return self.path / ".ae-restoring"

    def create(self) -> None:
        """Makes the folder, or makes it its owner's alone if that is this user."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A mount may belong to someone else. Each file in it is private all the same.
        with contextlib.suppress(PermissionError):
            self.path.chmod(0o700)

    def read_token(self) -> str:
        return self.token_file.read_text(encoding="utf-8-sig").strip()

    def proxy_lock(self) -> "filelock.BaseFileLock":
        """Returns the lock that a proxy holds while it lives."""
        return self._lock("proxy.lock", thread_local=False)

    def start_lock(self) -> "filelock.BaseFileLock":
        """Returns the lock that lets one client at a time start or replace a private proxy."""
        self.create()
        return self._lock("start.lock", thread_local=True)

    def holding(self, remedy: str) -> contextlib.AbstractContextManager[object]:
        """Takes the proxy's lock, or raises an error with this remedy."""
        try:
            return self.proxy_lock().acquire(_LOCK_PATIENCE_SECONDS)
        except TimeoutError:
            raise Error(f"Another proxy is using {self.path}.", remedy=remedy) from None

    def require_whole(self) -> None:
        if self.restoring_folder.exists():
            raise Error(
                f"A restore into {self.path} was cut short.", remedy="Run `ae proxy restore` again."
            )

    def is_in_use(self) -> bool:
        try:
            with self.proxy_lock().acquire(blocking=False):
                return False
        except TimeoutError:
            return True

    def _lock(self, name: str, *, thread_local: bool) -> "filelock.BaseFileLock":
        import filelock  # It is slow to import, and most commands take no lock.

        return filelock.FileLock(self.path / name, mode=0o600, thread_local=thread_local)


def write_private(path: Path, line: str) -> None:
    """Replaces a file in one step, readable by its owner alone."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(f"{line}\n")
        file.flush()
        os.fsync(file.fileno())
    Path(draft).replace(path)
