"""The options for the local engine's generator, of `ae` and `ae-proxy` alike."""

from dataclasses import dataclass
from typing import Annotated

import typer

from ae_grpc.generation import Generation


@dataclass(frozen=True)
class Generating:
    model_url: Annotated[
        str,
        typer.Option(
            help="An OpenAI-compatible endpoint for the local engine (AE_MODEL_URL). Its key is "
            "in AE_MODEL_API_KEY."
        ),
    ] = ""
    model: Annotated[
        str, typer.Option(help="The model to ask there, whatever the config names (AE_MODEL).")
    ] = ""
    random_seed: Annotated[
        int | None, typer.Option(help="Makes a local run at concurrency 1 repeatable.")
    ] = None

    @property
    def given(self) -> bool:
        return self != Generating()

    @property
    def generation(self) -> Generation:
        return Generation.choose(self.model_url, self.model, self.random_seed)
