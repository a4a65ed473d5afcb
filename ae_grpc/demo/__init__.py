"""The bundled tasks."""

import os
import shutil
from pathlib import Path

from ae_grpc.errors import TaskError

CIRCLES = Path(__file__).parent / "circles"
_STARTER = Path(__file__).parent / "starter"


def write_starter(folder: str | os.PathLike[str]) -> list[Path]:
    """Copies a small task into a folder, or nothing if that would replace a file."""
    folder = Path(folder)
    sources = {folder / each.name: each for each in sorted(_STARTER.iterdir()) if each.is_file()}
    if taken := [each for each in sources if each.exists()]:
        raise TaskError(f"{taken[0]} exists already.", remedy="Give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return [shutil.copyfile(source, target) for target, source in sources.items()]
