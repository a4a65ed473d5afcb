"""The private proxy: one for each upstream, started on demand and shared by a user's commands."""

import contextlib
import dataclasses
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from socket import create_server
from urllib.parse import quote

from ae_grpc import __version__
from ae_grpc.api.generation import Generation
from ae_grpc.api.login import login_content, login_place
from ae_grpc.api.state_folder import StateFolder, private_home, write_private
from ae_grpc.client.blocking import Client
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.errors import Error, FailedPreconditionError, UnavailableError

PATIENCE_SECONDS = 60
POLL_SECONDS = 0.01
_PASSING_SECONDS = 2
_MAX_SOCKET_PATH = 100  # `sun_path` holds 104 bytes on macOS and 108 on Linux.


def spawn_proxy(
    folder: StateFolder, generation: Generation, *flags: str, detached: bool
) -> subprocess.Popen[bytes]:
    """Returns once it takes calls."""
    folder.address_file.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "ae_proxy", "--state", str(folder.path), *flags]
    command += [f"--model-url={generation.model_url}", f"--model={generation.model}"]
    command += [f"--models-file={generation.models_file}"]
    command += [] if generation.seed is None else [f"--random-seed={generation.seed}"]
    # Another proxy's settings, which may be in the environment, are not for this one.
    others = ("AE_PROXY", "AE_MODEL")
    env = {name: text for name, text in os.environ.items() if not name.startswith(others)}
    with contextlib.suppress(FileNotFoundError):
        folder.log_file.replace(folder.earlier_log_file)
    folder.log_file.touch(mode=0o600)
    with folder.log_file.open("wb") as log:
        process = subprocess.Popen(
            command, env=env | generation.keys, start_new_session=detached,
            stdin=subprocess.DEVNULL, stdout=log, stderr=log,
        )  # fmt: skip
    threading.Thread(target=process.wait, daemon=True).start()  # Leaves no zombie.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not folder.address_file.exists():
        if process.returncode is not None or time.monotonic() > deadline:
            process.kill()
            said = folder.log_file.read_text(encoding="utf-8", errors="replace")
            raise Error(f"The proxy did not start. {said[-2000:].strip()}")
        time.sleep(POLL_SECONDS)
    return process


class PrivateProxy:
    """The handle on one upstream's private proxy, which may or may not be running."""

    def __init__(self, upstream: str, generation: Generation | None = None) -> None:
        """Without `generation`, a proxy that is running will do whatever its model settings."""
        self._particular = generation is not None
        self._generation = generation or (
            Generation.choose() if upstream == "local" else Generation()
        )
        self._upstream = upstream
        name = upstream if upstream.isalpha() else f"url-{_digest(upstream)}"
        self.folder = StateFolder(private_home() / name)

    def connect(self) -> Endpoint:
        """Returns the endpoint of a running proxy with this process's version and credentials."""
        if not self._answers_as_wanted():
            with self.folder.start_lock():
                if not self._is_serving() or self._retire_if_different():
                    self._start()
        return Endpoint(self._address(), self.folder.read_token(), revive=self._revive)

    def stop(self) -> bool:
        """Drains and stops the proxy, and says whether one was running."""
        with self.folder.start_lock():
            if not self._is_serving():
                return False
            with Client(self._endpoint()) as client:
                client.stop_proxy()
            return not self._is_serving()

    def _revive(self) -> None:
        with self.folder.start_lock():
            if not self._is_serving():
                self._start()

    def _answers_as_wanted(self) -> bool:
        """The usual case, which needs no lock. On Windows only that shows whose the port is."""
        with contextlib.suppress(Error, OSError):
            if hasattr(os, "getuid") and self.folder.address_file.exists():
                with Client(self._endpoint()) as client:
                    return self._will_do(client.get_proxy_status().private_identity)
        return False

    def _is_serving(self) -> bool:
        """Says whether the proxy takes calls, after waiting out a start or a drain."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.folder.is_in_use():
            if self.folder.address_file.exists():
                return True
            if time.monotonic() > deadline:
                raise Error(f"The private proxy is stuck. See {self.folder.log_file}.")
            time.sleep(POLL_SECONDS)
        return False

    def _retire_if_different(self) -> bool:
        try:
            with Client(self._endpoint()) as client:
                if self._will_do(client.get_proxy_status().private_identity):
                    return False
                _stop_once_idle(client)
        except FailedPreconditionError:
            raise Error(
                "The private proxy is busy, and was started with another version of ae-grpc, or "
                "other credentials or model settings.",
                remedy="Let its work finish, or stop it with `ae proxy stop`.",
            ) from None
        except UnavailableError:
            pass  # It left just now.
        return not self._is_serving()

    def _will_do(self, theirs: str) -> bool:
        ours = self._identity()
        if self._upstream == "local":
            return theirs.startswith(ours if self._particular else ours.partition(":")[0])
        # The proxy adds the login that it uses or, if it has none, where it will look for one.
        return theirs in (f"{ours}:{login_content()}", f"{ours}:{login_place()}")

    def _start(self) -> None:
        flags = ["--private", self._identity(), "--upstream", self._upstream]
        spawn_proxy(
            self.folder, self._generation, *flags, "--listen", self._address(), detached=True
        )

    def _endpoint(self) -> Endpoint:
        """For a caller who will start it if it is not there, so nothing waits for it."""
        return Endpoint(self._address(), self.folder.read_token(), patience=0)

    def _address(self) -> str:
        if not hasattr(os, "getuid"):  # Windows, where gRPC cannot take a path as an address.
            return self._loopback_address()
        socket = self.folder.path / "proxy.sock"
        # A client decodes the address as a URI and a server does not, so it must need no quoting.
        if len(os.fsencode(socket)) > _MAX_SOCKET_PATH or quote(str(socket)) != str(socket):
            short = StateFolder(Path(tempfile.gettempdir(), f"ae-grpc-{os.getuid()}"))
            short.create()
            if short.path.lstat().st_uid != os.getuid():
                raise Error(f"{short.path} belongs to another user.", remedy="Set TMPDIR.")
            socket = short.path / f"{_digest(str(socket))}.sock"
        return f"unix:{socket}"

    def _loopback_address(self) -> str:
        """The port is kept while it is free, so that clients find a proxy that starts again."""
        file = self.folder.path / "port"
        port = int(file.read_text(encoding="ascii")) if file.exists() else 0
        if not self.folder.is_in_use():
            try:
                probe = create_server(("127.0.0.1", port))
            except OSError:
                probe = create_server(("127.0.0.1", 0))
            with probe:
                write_private(file, str(port := probe.getsockname()[1]))
        return f"127.0.0.1:{port}"

    def _identity(self) -> str:
        if self._upstream == "local":
            return f"{_digest(__version__)}:{_digest(repr(dataclasses.asdict(self._generation)))}"
        return _digest(repr([__version__, os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT")]))


def _stop_once_idle(client: Client) -> None:
    """Waits out a passing call, such as a dashboard's, which is no work that a stop would harm."""
    deadline = time.monotonic() + _PASSING_SECONDS
    while True:
        try:
            return client.stop_proxy(only_if_idle=True)
        except FailedPreconditionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(5 * POLL_SECONDS)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
