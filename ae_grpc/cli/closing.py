"""The report that closes a run."""

import typer

from ae_grpc.cli.invocation import Status
from ae_grpc.cli.output import Output, coloured_diff, text
from ae_grpc.content import texts_of
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.naming import nickname
from ae_grpc.results.ranking import Standing
from ae_grpc.results.tally import Tally, tokens_of
from ae_grpc.states import ENDED, ExperimentState


def report_run(output: Output, standing: Standing, tally: Tally, goal: str) -> None:
    summary, experiment = standing.summary, standing.summary.experiment
    state = ExperimentState.Name(experiment.state)
    seed_score, best_score = standing.score_of(standing.seed), standing.score_of(standing.best)
    stopped = goal if experiment.state not in ENDED else ""
    document = {
        "experiment": experiment.name,
        "nickname": nickname(experiment.name),
        "state": state,
        "stopped_at": stopped,
        "generator": experiment.generator,
        "failure_reason": experiment.failure_reason,
        "metric": standing.metric,
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "failures": dict(tally.causes),
        "tokens": tokens_of(experiment),
        "seed_score": seed_score,
        "best_score": best_score,
        "best_program": standing.best.name,
    }
    verdict = f"Best {standing.metric}: {best_score} ({nickname(standing.best.name)})"
    output.result(
        document,
        coloured_diff(
            unified_diff(texts_of(standing.seed.content), texts_of(standing.best.content))
        ),
        f"{document['nickname']} is {state}: {summary.evaluated_count} candidates evaluated, "
        f"{summary.failed_count} failed{tally.why}.",
        text(verdict + ("." if seed_score is None else f", from the seed's {seed_score}."), "bold")
        if standing.best is not standing.seed
        else f"No candidate beat the seed's {standing.metric} of {seed_score}.",
    )
    if undelivered := summary.pending_count + summary.rejected_count:
        output.notice(f"{undelivered} results have not reached upstream. See `ae proxy status`.")
    if experiment.state == ExperimentState.FAILED:
        output.notice(f"The experiment has failed. {experiment.failure_reason}".strip())
        raise typer.Exit(Status.FAILED)
    if stopped:
        budget = experiment.config.run_settings.max_programs
        billing = f" Google may go on generating, and billing, up to maxPrograms ({budget})."
        output.notice(f"Stopped taking work at {stopped}." + billing * (not experiment.generator))
    elif summary.evaluated_count < tally.budget:
        output.notice("It ended below its budget: its time ran out, or no new variant was left.")
