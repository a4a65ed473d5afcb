"""Reading a task's text and settings as people save them."""

import os
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.task import settings
from ae_grpc.task.files import named
from ae_grpc.task.settings import Settings


def read_text(path: Path) -> str:
    """Reads UTF-8, with or without a BOM and with any line endings."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TaskError(f"{path} is not UTF-8 text: {error}.", remedy="Save it as UTF-8.") from None


def read_config(file: Path | None) -> tuple[Settings, pb.AlphaEvolveExperimentConfig]:
    return settings.parse_settings(read_text(file) if file else "")


def settings_in(folder: Path) -> Settings:
    return read_config(named(task_folder(folder), settings.NAME))[0]


def task_folder(folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).is_dir():
        raise TaskError(f"{folder} is not a folder.", remedy="Give the task's folder.")
    return Path(folder).resolve()
