"""`ae experiment`."""

from pathlib import Path
from typing import Annotated

import typer
from google.protobuf.message import Message

from ae_grpc import aio
from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import limits_in, spell_limits, spell_stop
from ae_grpc.api.fields import state_name
from ae_grpc.api.labels import parse_labels, spell_labels
from ae_grpc.cli.arguments import (
    Experiment,
    ExperimentOrNewest,
    Experiments,
    Models,
    PageSize,
    Stale,
    Yes,
    not_empty,
)
from ae_grpc.cli.budget_options import BudgetOptions, ClearLimits
from ae_grpc.cli.evaluator_options import EvaluatorOptions, NoProbe, RankingOptions, TaskOption
from ae_grpc.cli.invocation import GeneratorOptions, Invocation, command
from ae_grpc.cli.output import describe_state, show_state, table
from ae_grpc.cli.run_options import RunOptions, WorkerGoals
from ae_grpc.cli.spending import describe_spending
from ae_grpc.results.lookup import (
    as_json,
    find_experiment,
    nickname,
)
from ae_grpc.results.winner import describe_winner
from ae_grpc.task.settings import (
    add_default_models,
    parse_models,
    read_text,
)

experiment = typer.Typer(no_args_is_help=True)


@experiment.command()
@command
async def create(
    ae: Invocation,
    generator: GeneratorOptions,
    max_programs: Annotated[
        int | None, typer.Option(help="The budget, the seed included.", min=2, max=2**31 - 1)
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Candidates in flight. Default: 4.", min=1, max=2**31 - 1)
    ] = None,
    title: Annotated[str, typer.Option(help="A name for people.")] = "",
    problem: Annotated[str, typer.Option(help="The problem, as the models read it.")] = "",
    problem_file: Annotated[Path | None, typer.Option(help="A file that holds it.")] = None,
    language: Annotated[str, typer.Option(help="The code's language. Default: python.")] = "",
    models: Models = None,
    config: Annotated[
        Path | None, typer.Option(help="An experiment.toml, for any other field of the config.")
    ] = None,
) -> None:
    """Create an experiment, which then needs `start`."""
    ae.generator = generator
    given = pb.AlphaEvolveExperimentConfig(
        title=title,
        problem_description=read_text(problem_file).strip() if problem_file else problem,
        program_language=language,
    )
    given.run_settings.max_programs = max_programs or 0
    given.run_settings.concurrency = concurrency or 0
    add_default_models(given, parse_models(models or []))
    show_state(
        ae.output, await aio.create_run(ae.client, given, file=config, profile=ae.target.profile)
    )


@experiment.command()
@command
async def start(
    ae: Invocation,
    experiment: Experiment,
    evaluator_options: EvaluatorOptions,
    ranking: RankingOptions,
    budget_options: BudgetOptions,
    program_dir: Annotated[Path, typer.Option(help="The folder with the seed.")] = Path(),
    score: Annotated[
        float | None, typer.Option(help="The seed's score. Default: evaluate it.")
    ] = None,
    no_probe: NoProbe = False,
    yes: Yes = False,
) -> None:
    """Give an experiment its seed, and start it."""
    name, budget = await find_experiment(ae.client, experiment), budget_options.budget
    if score is None:
        task = ranking.applied_to(evaluator_options.load(program_dir))
        with evaluator_options.locally(task) as evaluator:
            started = await aio.start_run(
                ae.client,
                name,
                task,
                evaluator,
                budget=budget,
                probe=not no_probe,
                ask=lambda: None if yes else ae.output.confirm("Start all the same?"),
                notify=ae.output.notice,
            )
    else:
        started = await aio.start_scored_run(
            ae.client,
            name,
            program_dir,
            score,
            metric=ranking.metric,
            minimize=ranking.minimize or (),
            budget=budget,
            notify=ae.output.notice,
        )
    show_state(ae.output, started)


@experiment.command()
@command
async def run(
    ae: Invocation,
    experiment: Experiment,
    evaluator_options: EvaluatorOptions,
    run_options: RunOptions,
    goals: WorkerGoals,
    generator: GeneratorOptions,
    task_dir: TaskOption = None,
) -> None:
    """Evaluate an experiment's candidates on this machine, beside any other workers."""
    ae.generator = generator if generator.given else None
    name = await find_experiment(ae.client, experiment)
    evaluator_options = evaluator_options.over((await ae.client.get_summary(name)).evaluation_setup)
    task = await evaluator_options.task_of(ae.client, name, task_dir)
    with (
        run_options.evaluator(task, evaluator_options) as evaluator,
        run_options.attending(ae, task, own=goals) as attending,
    ):
        await aio.join_run(ae.client, name, task, evaluator, ae.output.notice, **attending)


@experiment.command()
@command
async def describe(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show an experiment's settings, and how far it has come."""
    summary = await aio.describe_run(ae.client, experiment, allow_stale=allow_stale)
    found, stats = summary.experiment, summary.experiment.stats
    run, metrics = found.config.run_settings, summary.scoring.metrics
    why = spell_stop(found.stop) if found.HasField("stop") else found.failure_reason
    counts = {
        "scoredProgramCount": stats.evaluated_candidates_count,
        "totalProgramCount": stats.candidates_count,
        "failedProgramCount": summary.failed_count,
    }
    facts = {
        "Name": found.name,
        "Title": found.config.title,
        "State": f"{state_name(found)} {why}",
        "Created": f"{found.create_time.ToDatetime():%Y-%m-%d %H:%M} UTC",
        "Owner": found.owner,
        "Labels": spell_labels(found.labels),
        "Generator": found.generator
        or ", ".join(each.name for each in found.config.generation_settings.models),
        "Metrics": ", ".join(
            f"{each.name} (minimised)" if each.minimize else each.name for each in metrics
        ),
        "Budget": f"{run.max_programs} programs, {run.concurrency} at once",
        "Limits": ", ".join(limits_in(summary.budget).values()) or "none",
        "Candidates": f"{summary.evaluated_count} evaluated, {summary.failed_count} failed",
        "Results": f"{summary.pending_count} pending, {summary.rejected_count} rejected",
        "Tokens": f"{stats.input_token_count:,} in, {stats.output_token_count:,} out",
        "Spent": describe_spending(summary.spending),
    }
    parts: dict[str, Message] = {
        "scoring": summary.scoring,
        "budget": summary.budget,
        "spending": summary.spending,
    }
    if winner := describe_winner(summary):
        facts["Winner"] = winner
    if summary.HasField("verification"):
        parts["verification"] = summary.verification
    if earlier := summary.continuation.experiment:
        facts["Goes on from"], parts["continuation"] = nickname(earlier), summary.continuation
    ae.output.result(
        as_json(found) | counts | {key: as_json(each) for key, each in parts.items()},
        table(("Nickname", nickname(found.name)), facts.items()),
    )


@experiment.command("list")
@command
async def list_all(
    ae: Invocation,
    owner: Annotated[str, typer.Option(help="Only those of this token.")] = "",
    label: Annotated[
        list[str] | None, typer.Option(help="Only those with this label.", metavar="KEY=VALUE")
    ] = None,
    page_size: PageSize = 100,
    allow_stale: Stale = False,
) -> None:
    """List experiments, newest first."""
    found = await aio.list_runs(
        ae.client,
        owner=owner,
        labels=parse_labels(label),
        page_size=page_size,
        allow_stale=allow_stale,
        notify=ae.output.notice,
    )
    rows = (
        (
            nickname(each.name),
            each.config.title,
            state_name(each),
            f"{each.stats.evaluated_candidates_count}/{each.config.run_settings.max_programs}",
            f"{each.create_time.ToDatetime():%Y-%m-%d %H:%M}",
            each.owner,
            spell_labels(each.labels),
        )
        for each in found
    )
    headings = "Nickname", "Title", "State", "Programs", "Created (UTC)", "Owner", "Labels"
    ae.output.result(
        [as_json(each) for each in found],
        table(headings, rows) if found else "There are no experiments.",
    )


@experiment.command()
@command
async def stop(
    ae: Invocation,
    experiments: Experiments = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every one that is running or paused. It asks first.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Hand out no more work, and cancel running evaluations. Finished results are kept."""
    if everything == bool(experiments):
        raise typer.BadParameter("Name the experiments, or give --all.")
    names = [not_empty(each) for each in experiments or ()]
    if everything:
        names = [each.name for each in await aio.live_runs(ae.client)]
        if names and not yes:
            ae.output.confirm(f"Stop {', '.join(map(nickname, names))}?")
    stopped = await aio.stop_runs(ae.client, *names)
    ae.output.result(
        [as_json(each) for each in stopped],
        *map(describe_state, stopped) if stopped else ["No experiment is running."],
    )


@experiment.command()
@command
async def resume(
    ae: Invocation,
    experiment: Experiment,
    budget_options: BudgetOptions,
    generator: GeneratorOptions,
    clear_limits: ClearLimits = False,
) -> None:
    """Resume one that is paused, stopped or completed, or that its local model has failed."""
    ae.generator = generator if generator.given else None
    budget = budget_options.budget
    show_state(
        ae.output, await aio.resume_run(ae.client, experiment, budget, clear_limits=clear_limits)
    )


@experiment.command()
@command
async def budget(
    ae: Invocation,
    budget_options: BudgetOptions,
    experiment: ExperimentOrNewest = "",
    clear_limits: ClearLimits = False,
) -> None:
    """Change an experiment's limits or prices, and show them with what it has spent."""
    summary = await aio.change_budget(
        ae.client, experiment, budget_options.budget, clear_limits=clear_limits
    )
    prices = (f"{field.name} {price:g}" for field, price in summary.budget.prices.ListFields())
    ae.output.result(
        {"budget": as_json(summary.budget), "spending": as_json(summary.spending)},
        f"{nickname(summary.experiment.name)} {spell_limits(summary.budget)}.",
        f"Prices: {', '.join(prices) or 'none'}.",
        f"Spent: {describe_spending(summary.spending)}.",
    )


@experiment.command()
@command
async def label(
    ae: Invocation,
    experiment: Experiment,
    labels: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE, to add or change.")] = None,
    remove: Annotated[list[str] | None, typer.Option(help="Remove one.", metavar="KEY")] = None,
) -> None:
    """Change an experiment's labels, by which lists filter and workers find it."""
    found = await aio.label_run(ae.client, experiment, parse_labels(labels), remove or ())
    said = spell_labels(found.labels) or "no labels"
    ae.output.result(as_json(found), f"{nickname(found.name)} has {said}.")


@experiment.command()
@command
async def delete(ae: Invocation, experiment: Experiment, yes: Yes = False) -> None:
    """Delete an experiment and all of its programs."""
    name = await find_experiment(ae.client, experiment)
    if not yes:
        ae.output.notice("Its programs go too. `ae results export` saves them.")
        ae.output.confirm(f"Delete {nickname(name)}?")
    await aio.delete_run(ae.client, name)
    ae.output.result({"deleted": name}, f"Deleted {nickname(name)}.")
