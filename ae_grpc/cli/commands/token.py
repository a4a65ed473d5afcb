"""`ae proxy token` and `ae proxy audit`."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.labels import parse_labels
from ae_grpc.api.state_folder import write_private
from ae_grpc.api.tokens import ROLES, role_name, spell_bindings, spell_usage
from ae_grpc.cli.arguments import not_empty
from ae_grpc.cli.budget_options import PriceOptions, parse_time
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.listing import show_each
from ae_grpc.cli.output import Table, table
from ae_grpc.errors import Error
from ae_grpc.names import experiment_of
from ae_grpc.results.lookup import as_json, find_experiment, nickname

token = typer.Typer(no_args_is_help=True, help="Add, change and revoke named tokens.")

_Name = Annotated[str, typer.Argument(help="The token's name.")]
_Role = Literal["viewer", "worker", "operator", "admin"]
_Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write the secret here, and do not print it.")
]


def _lifetime(text: str) -> float:
    return math.inf if text == "never" else 0 if text in ("now", "0") else parse_time(text)


@dataclass(frozen=True)
class Rights:
    project: Annotated[list[str] | None, typer.Option(help="Bind it to this project.")] = None
    experiment: Annotated[list[str] | None, typer.Option(help="Bind it to this experiment.")] = None
    label: Annotated[
        list[str] | None,
        typer.Option(help="Bind it to experiments with this label.", metavar="KEY=VALUE"),
    ] = None
    expires_in: Annotated[
        float | None,
        typer.Option(
            help="A time such as 90d, `now` or `never`.", parser=_lifetime, metavar="TIME"
        ),
    ] = None
    rate: Annotated[float | None, typer.Option(help="Calls a second. 0 for any.", min=0)] = None
    max_candidates: Annotated[
        int | None, typer.Option(help="For all of its runs. 0 for any.", min=0, max=10**12)
    ] = None
    max_tokens: Annotated[
        int | None, typer.Option(help="Models' tokens, for all of its runs.", min=0, max=10**12)
    ] = None
    max_cost: Annotated[
        float | None, typer.Option(help="For all of its runs, by the prices.", min=0)
    ] = None

    async def fill(self, ae: Invocation, found: pb.Token, prices: PriceOptions) -> list[str]:
        """Sets the fields of the options that were given, and returns their paths."""
        given = {
            "projects": self.project,
            "experiments": self.experiment,
            "labels": self.label,
            "expire_time": self.expires_in,
            "calls_per_second": self.rate,
            "budget.candidates": self.max_candidates,
            "budget.tokens": self.max_tokens,
            "budget.cost": self.max_cost,
        }
        lasts = math.inf if self.expires_in is None else self.expires_in
        values = pb.Token(
            projects=self.project,
            experiments=[
                await find_experiment(ae.client, not_empty(e)) for e in self.experiment or ()
            ],
            labels=parse_labels(self.label),
            expire_time=None if lasts == math.inf else timestamp(time.time() + lasts),
            calls_per_second=self.rate or 0,
            budget=pb.Usage(
                candidates=self.max_candidates or 0,
                tokens=self.max_tokens or 0,
                cost=self.max_cost or 0,
            ),
            prices=prices.prices,
        )
        found.MergeFrom(values)
        paths = [path for path, value in given.items() if value is not None]
        return paths + [f"prices.{field.name}" for field, _ in values.prices.ListFields()]


@token.command()
@command
async def add(
    ae: Invocation,
    name: _Name,
    role: Annotated[_Role, typer.Option(help="What it may do.")],
    rights: Rights,
    prices: PriceOptions,
    output: _Output = None,
) -> None:
    """Add a token, and print its secret, which cannot be shown again."""
    wanted = pb.Token(id=name, role=ROLES[role])
    await rights.fill(ae, wanted, prices)
    _check_writable(output)
    _hand_over(ae, await ae.client.create_token(wanted), output)


@token.command("set")
@command
async def change(
    ae: Invocation,
    name: _Name,
    rights: Rights,
    prices: PriceOptions,
    role: Annotated[_Role | None, typer.Option(help="What it may do.")] = None,
    unbind: Annotated[
        bool, typer.Option("--unbind", help="Drop the bindings that are not given again.")
    ] = False,
) -> None:
    """Change what a token may do, or until when. What is not given stays."""
    wanted = pb.Token(id=name, role=ROLES.get(role or "", pb.Role.ROLE_UNSPECIFIED))
    paths = await rights.fill(ae, wanted, prices)
    paths += ["role"] * bool(role) + ["projects", "experiments", "labels"] * unbind
    if not paths:
        raise typer.BadParameter("Give something to change.")
    _show(ae, await ae.client.update_token(wanted, set(paths)))


@token.command()
@command
async def rotate(
    ae: Invocation,
    name: _Name,
    grace: Annotated[
        float | None,
        typer.Option(
            help="How long the old secret still works. Default: 1h.",
            parser=_lifetime,
            metavar="TIME",
        ),
    ] = None,
    output: _Output = None,
) -> None:
    """Give a token a new secret."""
    if grace == math.inf:
        raise typer.BadParameter("--grace is 30 days at most.")
    _check_writable(output)
    _hand_over(ae, await ae.client.rotate_token(name, grace), output)


@token.command()
@command
async def revoke(ae: Invocation, name: _Name) -> None:
    """Remove a token, and end its open calls. Its experiments go on."""
    await ae.client.revoke_token(name)
    ae.output.result({"revoked": name}, f"Revoked {name}.")


@token.command("list")
@command
async def list_all(ae: Invocation) -> None:
    """List the tokens, with what each has spent."""
    found = [each async for each in ae.client.list_tokens()]
    facts = [*map(_facts, found)]
    ae.output.result([*map(as_json, found)], table(facts[0], (each.values() for each in facts)))


@token.command()
@command
async def show(ae: Invocation) -> None:
    """Describe the token in use."""
    _show(ae, await ae.client.get_own_token())


@command
async def audit(
    ae: Invocation,
    caller: Annotated[str, typer.Option(help="Only this token's changes.")] = "",
    experiment: Annotated[
        str, typer.Option(help="Only this experiment's. A deleted one needs its full name.")
    ] = "",
    since: Annotated[
        float | None,
        typer.Option(help="Only the last 24h, say.", parser=parse_time, metavar="TIME"),
    ] = None,
    results: Annotated[
        bool, typer.Option("--results", help="Also who recorded which results.")
    ] = False,
) -> None:
    """Show who changed what, oldest first."""
    entries = ae.client.list_audit_entries(
        caller=caller,
        resource=experiment and await find_experiment(ae.client, experiment),
        since=max(0, time.time() - since) if since else 0,
        include_results=results,
    )
    headings, log = ("Time (UTC)", "Caller", "Call", "Resource", "Outcome", "Detail"), Table()
    if not await show_each(
        ae.output,
        entries,
        as_json,
        lambda batch: ae.output.say(log.add(headings, map(_audit_row, batch))),
    ):
        ae.output.say("No changes.")


def _audit_row(entry: pb.AuditEntry) -> tuple[str, ...]:
    return (
        f"{entry.time.ToDatetime():%Y-%m-%d %H:%M:%S}",
        entry.subject or entry.caller,
        entry.method,
        nickname(name) if (name := experiment_of(entry.resource)) else entry.resource,
        entry.outcome,
        entry.detail,
    )


def _check_writable(output: Path | None) -> None:
    """Before the secret is made, since it could not be had again."""
    if output and (output.is_dir() or not os.access(output.parent, os.W_OK)):
        raise Error(f"{output} cannot be written.")


def _hand_over(ae: Invocation, made: pb.Token, output: Path | None) -> None:
    bindings = spell_bindings(made)
    reach = f"is bound to {bindings}" if bindings else "reaches every experiment"
    ae.output.notice(f"The token {made.id} has the role {role_name(made.role)}, and {reach}.")
    if output:
        write_private(output, made.secret)
        made.ClearField("secret")
    ae.output.result(as_json(made), made.secret or f"Its secret is in {output}.")


def _show(ae: Invocation, found: pb.Token) -> None:
    headings, *rows = _facts(found).items()
    ae.output.result(as_json(found), table(headings, rows))


def _facts(found: pb.Token) -> dict[str, str]:
    expires = found.HasField("expire_time")
    return {
        "Name": found.id,
        "Role": role_name(found.role),
        "Bound to": spell_bindings(found),
        "Expires (UTC)": f"{found.expire_time.ToDatetime():%Y-%m-%d %H:%M}" if expires else "",
        "Rate": f"{found.calls_per_second:g}/s" if found.calls_per_second else "",
        "Budget": spell_usage(found.budget),
        "Spent": spell_usage(found.spent),
        "Committed": spell_usage(found.committed),
    }
