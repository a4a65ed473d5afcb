"""`experiment.toml`: the experiment's config, and how the task is evaluated."""

import difflib
import enum
import os
import tomllib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeGuard, TypeVar

import isodate
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.task.access import Request
from ae_grpc.task.entry import Gate
from ae_grpc.task.files import matcher, named

NAME = "experiment.toml"
_M = TypeVar("_M", pb.AlphaEvolveExperimentConfig, pb.Budget)


class Protection(enum.StrEnum):
    """How an evaluator is kept safe from its candidates. `SPLIT` is a way of being separated."""

    SEPARATED = "separated"
    SPLIT = "split"
    TAMPER_CHECKED = "tamper-checked"

    @property
    def level(self) -> "Protection":
        return Protection.SEPARATED if self is Protection.SPLIT else self


def level_of(stored: str) -> Protection | None:
    """Reads what a launch has stored, which any client may have written."""
    return Protection(stored).level if stored in [*Protection] else None


@dataclass(frozen=True)
class Settings:
    """The keys that are not fields of the config.

    Attributes:
        files: Files of the seed that have no markers.
        exclude: Lines as in `.gitignore`, for what is no part of the task.
        warm_build: Candidates start from what the seed has built.
        access: What the task asks for beyond the sandbox. It holds only once it is approved.
        holdout: A second evaluator, on inputs that the search never sees.
        cascade: The gates between the evaluator's stages. False if it is to be called only once.
        openevolve_config: A file in place of `config.yaml`, or "" for none.
        budget: The limits and prices that a launch stores.
    """

    evaluator: str = ""
    holdout: str = ""
    files: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    warm_build: bool = True
    access: Request = field(default_factory=Request)
    metric: str = ""
    minimize: list[str] = field(default_factory=list)
    timeout: float | None = None
    memory_mb: int | None = None
    cores: int | None = None
    protection: Protection | None = None
    cascade: tuple[Gate, ...] | Literal[False] | None = None
    openevolve_config: str | None = None
    budget: pb.Budget = field(default_factory=pb.Budget)

    def ranked_by(self, metric: str, minimize: Iterable[str]) -> Self:
        """Returns them with another main metric, if one is given, and more to minimise."""
        more = [minimize] if isinstance(minimize, str) else minimize
        return replace(self, metric=metric or self.metric, minimize=sorted({*self.minimize, *more}))


def parse_settings(text: str) -> tuple[Settings, pb.AlphaEvolveExperimentConfig]:
    try:
        document = tomllib.loads(text)
        own = {
            each.name: _own_value(each.name, document.pop(each.name))
            for each in fields(Settings)
            if each.name in document
        }
        return Settings(**own), parse_config(document, [each.name for each in fields(Settings)])
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{NAME}: {error}") from None


def parse_config(
    document: dict[str, Any], other_keys: Collection[str] = ()
) -> pb.AlphaEvolveExperimentConfig:
    """Reads a config as people write it, or raises `ValueError`."""
    return _parsed(document, pb.AlphaEvolveExperimentConfig(), other_keys)


def _parsed(document: object, message: _M, other_keys: Collection[str] = ()) -> _M:
    try:
        return json_format.ParseDict(_checked(document, message.DESCRIPTOR, other_keys), message)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None


def parse_models(specs: Iterable[str]) -> list[dict[str, Any]]:
    """Reads a bare name, or `name=N,weight=W` with any other field of a model."""
    models = [
        {
            key.strip() if equals else "name": (value if equals else key).strip()
            for key, equals, value in (each.partition("=") for each in spec.split(","))
        }
        for spec in specs
        if spec
    ]
    config = pb.AlphaEvolveExperimentConfig()
    add_default_models(config, models)
    return [json_format.MessageToDict(each) for each in config.generation_settings.models]


def add_default_models(config: pb.AlphaEvolveExperimentConfig, models: object) -> None:
    """Sets the mixture, unless the config has one."""
    if models and not config.generation_settings.models:
        try:
            config.MergeFrom(parse_config({"generation_settings": {"models": models}}))
        except ValueError as error:
            raise TaskError(f"The models cannot be read: {error}") from None


def seconds_from(value: object) -> float:
    """Reads 7200, `"7200s"`, `"2h"` or ISO 8601's `"PT2H"`, or raises `ValueError`."""
    text = str(value).strip().upper()
    try:
        if text.endswith(("D", "H", "M", "MIN")) and not text.startswith("P"):
            text = f"P{text}" if text.endswith("D") else f"PT{text.removesuffix('IN')}"
        if text.startswith("P"):
            seconds = float(isodate.parse_duration(text).total_seconds())
        else:
            seconds = float(text.removesuffix("S"))
    except (ValueError, OverflowError):
        seconds = 0
    if not 0 < seconds < 1e10:
        raise ValueError(f'{value!r} is not a duration, such as 7200, "90m", "2h" or "PT2H".')
    return seconds


def _own_value(key: str, value: Any) -> Any:
    readers: dict[str, Callable[[Any], Any]] = {
        "timeout": seconds_from,
        "cascade": _gates,
        "budget": _budget_in,
        "access": Request.parse,
        "exclude": _patterns,
    }
    match key, value:
        case _ if key in readers:
            return readers[key](value)
        case (("memory_mb" | "cores"), int()) if value > 0:
            return value
        case "protection", str() if value.lower() in [*Protection]:
            return Protection(value.lower())
        case (("evaluator" | "holdout" | "metric" | "openevolve_config"), str()):
            return value
        case "warm_build", bool():
            return value
        case (("files" | "minimize"), str()):
            return [value]
        case (("files" | "minimize"), list()) if all(isinstance(each, str) for each in value):
            return value
    kind = {"memory_mb": "a positive whole number", "protection": " or ".join(Protection)}
    kind["cores"] = kind["memory_mb"]
    kind |= dict.fromkeys(("files", "minimize"), "a list of names")
    kind["warm_build"] = "true or false"
    raise ValueError(f"{key} must be {kind.get(key, 'text')}; got {value!r}.")


def _budget_in(table: Any) -> pb.Budget:
    budget = _parsed(table, pb.Budget())
    for key, value in table.items():
        if key.startswith("max") and value in (0, "0"):  # On the wire, that means no limit.
            raise ValueError(f"{key} must be more than 0. For no limit, leave it out.")
    return budget


def _gates(value: object) -> tuple[Gate, ...] | Literal[False]:
    def gate(each: object) -> Gate | None:
        match each:
            case {"metric": str(metric), **bounds} if metric and bounds:
                known = bounds.keys() <= {"at_least", "at_most"}
                fits = known and all(map(is_number, bounds.values()))
                return Gate(metric=metric, **bounds) if fits else None  # type: ignore[arg-type]
        return Gate(float(each)) if is_number(each) else None

    if value is False:
        return False
    if isinstance(value, list) and value and all(gates := [*map(gate, value)]):
        return tuple(filter(None, gates))
    raise ValueError(
        "cascade must be false, or a list of thresholds such as "
        f'[0.5, {{ metric = "seconds", at_most = 2 }}]; got {value!r}.'
    )


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def _patterns(value: object) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if not (isinstance(lines, list) and all(isinstance(each, str) for each in lines)):
        raise ValueError(f"exclude must be a list of lines as in .gitignore; got {value!r}.")
    try:
        matcher(lines)
    except ValueError as error:
        raise ValueError(f"exclude has a line that .gitignore could not have: {error}") from None
    return lines


def _checked(value: Any, message: Descriptor | None, other_keys: Collection[str] = ()) -> Any:
    """Returns the value as protobuf's JSON spells it, and names a key that does not belong."""
    if message is None:
        return value
    if message.full_name == "google.protobuf.Duration":
        return f"{seconds_from(value):f}s"
    if isinstance(value, list):
        return [_checked(each, message) for each in value]
    if not isinstance(value, dict):
        raise ValueError(f"{message.name} takes a table of settings; got {value!r}.")
    known = {**message.fields_by_camelcase_name, **message.fields_by_name}
    if unknown := [key for key in value if key not in known]:
        raise ValueError(_no_such_key(unknown[0], [*message.fields_by_name, *other_keys]))
    return {key: _checked(each, known[key].message_type) for key, each in value.items()}


def _no_such_key(key: str, here: list[str]) -> str:
    everywhere = _places(pb.AlphaEvolveExperimentConfig.DESCRIPTOR, "")
    everywhere |= _places(pb.Budget.DESCRIPTOR, "budget")
    everywhere |= {each.name: "access" for each in fields(Request)}
    everywhere |= {each.name: "" for each in fields(Settings)}
    for nearest in difflib.get_close_matches(key.lower(), {*here, *everywhere}, n=1):
        table = everywhere[nearest]
        place = f" under [{table}]" if table else " above the first table"
        hint = nearest if nearest in here else nearest + place
        return f"there is no setting {key!r} here. Did you mean {hint}?"
    return f"there is no setting {key!r} here. There are: {', '.join(here)}."


def _places(message: Descriptor, table: str) -> dict[str, str]:
    """Returns the table that each key belongs in."""
    places = dict.fromkeys(message.fields_by_name, table)
    for each in message.fields:
        if each.message_type and each.message_type.file == message.file:
            places |= _places(each.message_type, f"{table}.{each.name}".lstrip("."))
    return places


def read_text(path: Path) -> str:
    """Reads UTF-8, with or without a BOM and with any line endings."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TaskError(f"{path} is not UTF-8 text: {error}.", remedy="Save it as UTF-8.") from None


def read_config(file: Path | None) -> tuple[Settings, pb.AlphaEvolveExperimentConfig]:
    return parse_settings(read_text(file) if file else "")


def settings_in(folder: Path) -> Settings:
    return read_config(named(task_folder(folder), NAME))[0]


def task_folder(folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).is_dir():
        raise TaskError(f"{folder} is not a folder.", remedy="Give the task's folder.")
    return Path(folder).resolve()
