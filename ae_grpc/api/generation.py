"""How the local engine makes candidates. A private proxy is started with these settings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ae_grpc.api.models_file import ModelSettings, load_models
from ae_grpc.api.network import header_safe
from ae_grpc.errors import Error

BUILT_IN = "built-in"  # The tuner, where a generator is named.
KEY_VARIABLE = "AE_MODEL_API_KEY"
# For the options that `ae` and `ae-proxy` both have.
MODEL_URL_HELP = f"An OpenAI-compatible endpoint (AE_MODEL_URL). Its key is in {KEY_VARIABLE}."
MODEL_HELP = "The model to ask there, whatever the config names (AE_MODEL)."
MODELS_HELP = "A TOML file of models, each with its endpoint and key (AE_MODELS_FILE)."
SEED_HELP = "Makes a local run at concurrency 1 repeatable."


@dataclass(frozen=True)
class Generation:
    """The settings of the local engine's generator.

    Attributes:
        model_url: An OpenAI-compatible endpoint. With no model, the built-in generator is used.
        model: The model to ask there, in place of those in an experiment's config.
        seed: Makes a run at concurrency 1 repeatable.
        key: The endpoint's key.
        models_file: Gives `models`, in place of `model_url`. Then `model` picks one of them.
    """

    model_url: str = ""
    model: str = ""
    seed: int | None = None
    key: str = field(default="", repr=False)
    models_file: str = ""
    models: tuple[ModelSettings, ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        if self.models_file and self.model_url:
            raise Error(
                "Give --models-file or --model-url (AE_MODELS_FILE, AE_MODEL_URL), not both."
            )
        if self.models_file:
            path = Path(self.models_file).absolute()  # A private proxy may start again elsewhere.
            object.__setattr__(self, "models_file", str(path))
            object.__setattr__(self, "models", load_models(path))
            if self.model not in ("", *(names := [each.name for each in self.models])):
                raise Error(f"{path} has no model {self.model}. It has {', '.join(names)}.")
        if self.model and not self.has_models:
            raise Error(f"The model {self.model} has no endpoint.", remedy="Give --model-url.")
        object.__setattr__(self, "key", header_safe(self.key.strip(), KEY_VARIABLE))

    @property
    def has_models(self) -> bool:
        return bool(self.model_url or self.models)

    @property
    def source(self) -> str:
        """Tells one source of candidates from another, whatever its keys and parameters."""
        listed = (each.url + (each.id or each.name) for each in self.models)
        return self.model_url + self.model + "".join(sorted(listed))

    @property
    def keys(self) -> dict[str, str]:
        """Returns the variables that carry its keys to a proxy."""
        listed = {each.key_variable: each.key for each in self.models if each.key_variable}
        return {KEY_VARIABLE: self.key} | listed

    @classmethod
    def choose(
        cls, model_url: str = "", model: str = "", seed: int | None = None, models_file: str = ""
    ) -> Self:
        """Takes what is not given from the variables whose names begin with AE_MODEL."""
        if not models_file:  # With one, AE_MODEL is meant for another endpoint.
            model = model or os.environ.get("AE_MODEL", "")
        model_url, models_file = _endpoints(model_url, models_file)
        key = os.environ.get(KEY_VARIABLE, "") if model_url else ""
        return cls(model_url, model, seed, key, models_file)

    @classmethod
    def of_endpoints(cls, model_url: str, models_file: str) -> Self:
        """Like `choose`, with no model named, since a name may yet get its endpoint elsewhere."""
        model_url, models_file = _endpoints(model_url, models_file)
        return cls(model_url, models_file=models_file)


def _endpoints(model_url: str, models_file: str) -> tuple[str, str]:
    if model_url or models_file:
        return model_url, models_file
    return os.environ.get("AE_MODEL_URL", ""), os.environ.get("AE_MODELS_FILE", "")
