"""The file that gives the local engine its models, each with an endpoint, key and parameters."""

import json
import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ae_grpc.api.network import header_safe
from ae_grpc.errors import Error

PROVIDERS = ("openai", "azure", "vertex", "ollama")
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(
        ("name", "url", "id", "provider", "key_variable", "key_file"), ((str,), "text")
    ),
    "weight": ((int, float), "a number"),
    "context_tokens": ((int,), "a whole number"),
    "parameters": ((dict,), "a table"),
}
# A budget is kept only if the engine knows how many replies there are, and how long each may be.
_RESERVED = ("model", "messages", "stream", "n", "best_of", "options", "num_predict", "n_predict")
CAP_NAMES = ("max_tokens", "max_completion_tokens")
_LEAST_CONTEXT = 512
_WEIGHTS = 1e-9, 1e9  # They are stored with single precision.


@dataclass(frozen=True)
class ModelSettings:
    """One model, and how to reach it.

    Attributes:
        name: What experiments call it.
        id: What its endpoint calls it, if that is not its name.
        provider: One of `PROVIDERS`, or "" to go by the URL.
        key: From `key_variable`.
        key_file: It is read before each call, so the key can change during a run.
        context_tokens: The most that a prompt and its reply may take, or 0 to learn that.
        parameters: For every request.
    """

    name: str
    url: str
    id: str = ""
    provider: str = ""
    key_variable: str = ""
    key: str = field(default="", repr=False)
    key_file: str = ""
    weight: float = 1
    context_tokens: int = 0
    parameters: dict[str, Any] = field(default_factory=dict, hash=False)


def read_key(path: str) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError) as error:
        raise Error(f"The key file cannot be read: {error}.") from None
    if not text.strip():
        raise Error(f"The key file {path} is empty.")
    return header_safe(text.strip(), f"The key file {path}")


def load_models(path: Path) -> tuple[ModelSettings, ...]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Error(f"The models in {path} cannot be read: {error}.") from None
    tables = document.pop("models", None)
    listed = isinstance(tables, list) and all(isinstance(each, dict) for each in tables)
    if document or not tables or not listed:
        raise Error(f"{path} must hold a [[models]] table for each model, and nothing else.")
    models: dict[str, ModelSettings] = {}
    for number, table in enumerate(tables, 1):
        try:
            model = _model(table, path.parent)
        except Error as error:
            raise Error(f"Model {number} in {path}: {error.message}", remedy=error.remedy) from None
        if models.setdefault(model.name, model) is not model:
            raise Error(
                f"{path} has two models named {model.name}.",
                remedy="Give each a name of its own, and the endpoint's name for it as `id`.",
            )
    return tuple(models.values())


def _model(table: dict[str, Any], folder: Path) -> ModelSettings:
    for name, value in table.items():
        if name not in _KINDS:
            raise Error(f"`{name}` is not a setting.", remedy=f"They are {', '.join(_KINDS)}.")
        if type(value) not in _KINDS[name][0]:
            raise Error(f"`{name}` must be {_KINDS[name][1]}.")
    if not (table.get("name") and table.get("url")):
        raise Error("It needs a `name` and a `url`.")
    if table.get("provider", PROVIDERS[0]) not in PROVIDERS:
        raise Error(f"`provider` must be one of {', '.join(PROVIDERS)}.")
    if not _WEIGHTS[0] <= table.get("weight", 1) <= _WEIGHTS[1]:
        raise Error("`weight` must be a positive number, of a billion at most.")
    if table.get("context_tokens", _LEAST_CONTEXT) < _LEAST_CONTEXT:
        raise Error(f"`context_tokens` must be at least {_LEAST_CONTEXT}.")
    _check_parameters(table.get("parameters", {}))
    return ModelSettings(**table | _key_settings(table, folder))


def _check_parameters(parameters: dict[str, Any]) -> None:
    if reserved := next((each for each in _RESERVED if each in parameters), None):
        raise Error(f"The parameter `{reserved}` is the engine's to set.")
    for name in CAP_NAMES:
        if type(cap := parameters.get(name, 1)) is not int or cap < 1:
            raise Error(f"The parameter `{name}` must be a positive whole number.")
    try:
        json.dumps(parameters, allow_nan=False)
    except (TypeError, ValueError):
        raise Error("A parameter is a date, `inf` or `nan`, which JSON cannot carry.") from None


def _key_settings(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    variable, file = table.get("key_variable"), table.get("key_file")
    if variable and file:
        raise Error("It has both `key_variable` and `key_file`.")
    if file:
        path = str(folder / os.path.expanduser(file))  # noqa: PTH111 (it never raises)
        read_key(path)
        return {"key_file": path}
    if not variable:
        return {}
    if not (key := os.environ.get(variable, "").strip()):
        # It is not quoted, in case someone has put the key itself there.
        raise Error("The variable that `key_variable` names is not set.")
    return {"key": header_safe(key, variable)}
