"""Starting `ae-proxy` as a process."""

import os
import subprocess
import sys
import threading
import time

from ae_grpc.errors import Error
from ae_grpc.generation import KEY_VARIABLE, Generation
from ae_grpc.state_folder import StateFolder

PATIENCE_SECONDS = 60
POLL_SECONDS = 0.01


def spawn_proxy(
    folder: StateFolder, generation: Generation, *flags: str, detached: bool
) -> subprocess.Popen[bytes]:
    """Returns once it takes calls."""
    folder.address_file.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "ae_proxy", "--state", str(folder.path), *flags]
    command += [f"--model-url={generation.model_url}", f"--model={generation.model}"]
    command += [] if generation.seed is None else [f"--random-seed={generation.seed}"]
    # Another proxy's settings, which may be in the environment, are not for this one.
    others = ("AE_PROXY", "AE_MODEL")
    env = {name: text for name, text in os.environ.items() if not name.startswith(others)}
    with folder.log_file.open("wb") as log:
        process = subprocess.Popen(
            command, env=env | {KEY_VARIABLE: generation.key}, start_new_session=detached,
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
