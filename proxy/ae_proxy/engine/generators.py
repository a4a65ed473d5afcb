"""Which generator an experiment gets, and the rules for the models that it names."""

from ae_grpc import v1alpha as pb
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.generation import Generation
from ae_grpc.task.rules import model_name_problems

BUILT_IN = "built-in"

Settings = pb.AlphaEvolveExperimentConfig.GenerationSettings


def choose(asked: Settings, generation: Generation, location: str) -> Settings:
    """Returns settings that hold the models that will really be asked: none for the built-in."""
    if not generation.model_url:
        if problem := next(model_name_problems(asked, location), None):
            raise InvalidArgumentError(problem)
        return Settings()
    chosen = Settings(models=asked.models)
    if generation.model and not chosen.models:
        chosen.models.add()
    for each in chosen.models:
        each.name = generation.model or each.name
    if not chosen.models:
        raise InvalidArgumentError(
            f"No model is named for the endpoint {generation.model_url}.",
            remedy="Give --model, or set generation_settings.models.",
        )
    return chosen


def describe(chosen: Settings) -> str:
    return ", ".join(dict.fromkeys(each.name for each in chosen.models)) or BUILT_IN
