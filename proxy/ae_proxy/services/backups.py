"""Streaming a backup of the running proxy."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from ae_grpc.api.state_folder import StateFolder


async def stream(folder: StateFolder) -> AsyncGenerator[bytes, None]:
    """Only the snapshot is taken on the event loop. All the work is a thread's."""
    from ae_grpc.api.backup import Snapshot  # Seldom needed, so the start does not import it.

    loop, snapshot = asyncio.get_running_loop(), Snapshot(folder)
    chunks, thread = snapshot.chunks(folder.scratch_folder), ThreadPoolExecutor(1, "backup")
    try:
        with contextlib.suppress(OSError):  # The copy then fails, and says why.
            folder.scratch_folder.mkdir(mode=0o700, exist_ok=True)
        while chunk := await loop.run_in_executor(thread, next, chunks, b""):
            yield chunk
    finally:  # If the caller has left, these wait their turn behind the step that is running.
        thread.submit(chunks.close)
        thread.submit(snapshot.close)
        thread.shutdown(wait=False)
