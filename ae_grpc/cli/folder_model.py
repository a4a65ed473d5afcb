"""The model that a task's folder names, which gets nothing unless a person at a terminal agrees."""

import os
import shlex
import sys

from ae_grpc.api.generation import KEY_VARIABLE, Generation
from ae_grpc.cli.invocation import GeneratorOptions, Invocation
from ae_grpc.task.folder import Task
from ae_grpc.task.openevolve import VARIABLE, FolderModel
from ae_grpc.task.settings import add_default_models

_OPENEVOLVES_VARIABLE = "OPENAI_API_KEY"


def choose_generation(
    ae: Invocation, task: Task, options: GeneratorOptions, *, yes: bool
) -> Generation:
    """Points `ae` at the endpoint, and gives the task the folder's models, if they are to be used.

    `yes` is no answer here: whoever gave it may not know what the folder names.
    """
    if not (model := task.folder_model()):
        return options.generation
    named = options.model or os.environ.get("AE_MODEL", "")
    if (own := Generation.of_endpoints(options.model_url, options.models_file)).has_models:
        # The folder's key is not for those. A models file has its own names too.
        if not (named or own.models) and ae.target.is_private_engine:
            add_default_models(task.config, model.models)
        return options.generation
    if not ae.target_with(Generation()).is_private_engine:
        ae.output.notice(f"The model in {model.file} is not used. It is for --local.")
        return options.generation
    if yes or not sys.stdin.isatty():
        ae.output.notice(
            f"The model in {model.file} is not used, since nobody was asked. To use it, give "
            f"--model-url {shlex.quote(_shown(model.url))}, with any key in {KEY_VARIABLE}."
        )
        return options.generation
    key, origin = _key_for(model)
    ae.output.notice(
        f"{model.file} names the endpoint {_shown(model.url)}. It would get the problem, the seed, "
        f"the candidates with their results, and {origin}. Its owner may bill you."
    )
    if not ae.output.agrees("Use it, in place of the built-in generator?"):
        return options.generation
    if not named:
        add_default_models(task.config, model.models)
    generation = Generation(model.url, named, options.random_seed, key)
    ae.target = ae.target_with(generation)
    return generation


def _key_for(model: FolderModel) -> tuple[str, str]:
    """Returns the key, and words for where it is from."""
    names = [KEY_VARIABLE]
    if match := VARIABLE.fullmatch(model.key):
        names.append(match[1])
    elif not model.key:
        names.append(_OPENEVOLVES_VARIABLE)
    for name in names:
        if key := os.environ.get(name, "").strip():
            return key, f"the key in your variable {name}"
    if match:
        return "", f"no key, since {match[1]!a} is not set"
    return model.key.strip(), f"the key in {model.file}" if model.key else "no key"


def _shown(url: str) -> str:
    """Spells out look-alike letters and line breaks, by which one host could pass for another."""
    return ascii(url)[1:-1]
