"""The options that set an experiment's limits and prices."""

import math
from dataclasses import dataclass
from typing import Annotated

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration
from ae_grpc.task.settings import seconds_from

ClearLimits = Annotated[
    bool, typer.Option("--clear-limits", help="Drop the stored limits that are not given again.")
]


def require_finite_target(score: float | None) -> None:
    if not math.isfinite(score or 0):
        raise typer.BadParameter("--target-score must be a finite number.")


def parse_time(text: str) -> float:
    try:
        return seconds_from(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@dataclass(frozen=True)
class PriceOptions:
    price_input: Annotated[
        float | None, typer.Option(help="The price of a million input tokens.", min=0)
    ] = None
    price_output: Annotated[
        float | None, typer.Option(help="The price of a million output tokens.", min=0)
    ] = None
    price_candidate: Annotated[
        float | None, typer.Option(help="The price of a candidate, besides its tokens.", min=0)
    ] = None

    @property
    def prices(self) -> pb.Prices | None:
        prices = pb.Prices(
            input=self.price_input, output=self.price_output, candidate=self.price_candidate
        )
        return prices if prices.ByteSize() else None


@dataclass(frozen=True)
class BudgetOptions(PriceOptions):
    max_tokens: Annotated[
        int | None, typer.Option(help="Stop within this many tokens.", min=1, max=10**12)
    ] = None
    max_cost: Annotated[
        float | None, typer.Option(help="Stop within this cost, by the prices.", min=1e-9)
    ] = None
    max_wall_time: Annotated[
        float | None,
        typer.Option(help="Stop after this long, such as 90m.", parser=parse_time, metavar="TIME"),
    ] = None
    target_score: Annotated[
        float | None, typer.Option(help="Stop once the main metric reaches this.")
    ] = None
    max_without_gain: Annotated[
        int | None,
        typer.Option(help="Stop after this many candidates without a gain.", min=1, max=10**9),
    ] = None

    def __post_init__(self) -> None:
        require_finite_target(self.target_score)

    @property
    def budget(self) -> pb.Budget:
        return pb.Budget(
            max_tokens=self.max_tokens or 0,
            max_cost=self.max_cost or 0,
            max_wall_time=duration(self.max_wall_time),
            target_score=self.target_score,
            max_without_gain=self.max_without_gain or 0,
            prices=self.prices,
        )
