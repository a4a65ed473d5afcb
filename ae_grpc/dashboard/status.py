"""The truth about a run: whether it moves, what is left of its budget, and what it has won."""

from collections.abc import Iterator

from ae_grpc import v1alpha as pb
from ae_grpc.api import budget
from ae_grpc.api.fields import ExperimentState, seconds_in, state_name
from ae_grpc.api.text import printable
from ae_grpc.dashboard import views
from ae_grpc.dashboard.views import View
from ae_grpc.names import id_of
from ae_grpc.results.lookup import nickname
from ae_grpc.results.winner import leader_of
from ae_grpc.task.settings import level_of

_TONES = {"RUNNING": "good", "COMPLETED": "done", "FAILED": "bad", "HELD UP": "bad"}


def heading(experiment: pb.AlphaEvolveExperiment) -> View:
    """Returns what is known without a summary."""
    return {
        "key": views.key_of(experiment.name),
        "name": experiment.name,
        "nickname": nickname(experiment.name),
        "title": printable(experiment.config.title) or nickname(experiment.name),
        "owner": printable(experiment.owner),
        "generator": printable(experiment.generator),
        "created": experiment.create_time.ToMilliseconds(),
        "state": state_name(experiment),
        "tone": "unknown",
    }


def status(summary: pb.ExperimentSummary) -> View:
    spending, scoring, state = summary.spending, summary.scoring, _state_of(summary)
    seed, best = (
        views.entry(each, scoring) if each.program.name else None
        for each in (summary.seed, summary.best)
    )
    return heading(summary.experiment) | {
        "state": state,
        "tone": _TONES.get(state, "warning"),
        "notices": [printable(each) for each in dict.fromkeys(_notices(summary)) if each],
        "protection": level_of(summary.evaluation_setup.protection) or "",
        "metrics": [{"name": printable(m.name), "minimize": m.minimize} for m in scoring.metrics],
        "seed": seed,
        "best": best,
        "featured": views.reference(name) if (name := featured(summary)) else None,
        "verification": _verification(summary),
        "evaluated": summary.evaluated_count,
        "failed": summary.failed_count,
        "undelivered": summary.pending_count + summary.rejected_count,
        "workers": summary.worker_count if _is_running(summary) else None,
        "tokens": spending.tokens,
        "cost": budget.spell_cost(spending.cost) if spending.HasField("cost") else "",
        "budget": [*_budget(summary)],
        "timeLeft": budget.spell_seconds(seconds_in(spending.time_left))
        if spending.HasField("time_left") and state == "RUNNING"
        else "",
        # The page asks again for what follows from the results only when this changes.
        "version": f"{summary.evaluated_count} {id_of(summary.best.program.name)}",
    }


def featured(summary: pb.ExperimentSummary) -> str:
    """Returns the program to show first: the verified winner, or else the search's best."""
    return leader_of(summary) or summary.seed.program.name


def _is_running(summary: pb.ExperimentSummary) -> bool:
    return state_name(summary.experiment) in ("RUNNING", "STATE_UNSPECIFIED")


def _state_of(summary: pb.ExperimentSummary) -> str:
    if not _is_running(summary):
        return state_name(summary.experiment)
    if summary.notice or summary.experiment.failure_reason:
        return "HELD UP"
    return "RUNNING" if summary.worker_count else "NO WORKERS"


def _notices(summary: pb.ExperimentSummary) -> Iterator[str]:
    experiment, name = summary.experiment, nickname(summary.experiment.name)
    if experiment.HasField("stop"):
        yield budget.spell_stop(experiment.stop)
    elif experiment.state == ExperimentState.PAUSED:
        yield f"It is paused. `ae experiment resume {name}` goes on with it."
    if experiment.failure_reason not in summary.notice:
        yield experiment.failure_reason
    yield summary.notice
    if _is_running(summary) and not summary.worker_count:
        yield f"No worker is at work. In the task's folder, `ae experiment run {name}` starts one."
    if summary.rejected_count:
        yield f"Results that upstream rejected: {summary.rejected_count:,}. See `ae proxy status`."


def _verification(summary: pb.ExperimentSummary) -> View | None:
    if not summary.HasField("verification"):
        return None
    found = summary.verification
    return {
        "program": views.reference(found.program),
        "confirmed": found.confirmed,
        "outdated": found.outdated,
        "score": found.score,
        "seedScore": found.seed_score,
        "gain": found.gain,
        "low": found.low,
        "high": found.high,
        "runs": found.runs,
    }


def _budget(summary: pb.ExperimentSummary) -> Iterator[View]:
    """Yields what has been used of each thing and, if it has a limit, what is left."""
    limits, spending = summary.budget, summary.spending
    count = "{:,.0f}".format
    seconds, most_seconds = seconds_in(spending.wall_time), seconds_in(limits.max_wall_time)
    for label, used, limit, spell in (
        ("Candidates", summary.evaluated_count, budget.planned_candidates(summary), count),
        ("Tokens", spending.tokens, limits.max_tokens, count),
        ("Cost", spending.cost, limits.max_cost, budget.spell_cost),
        ("Time", seconds, most_seconds, budget.spell_seconds),
    ):
        if limit > 0:
            left = f"{spell(max(0, limit - used))} of {spell(limit)} left"
            yield {"label": label, "used": spell(used), "left": left, "share": used / limit}
        elif used:
            yield {"label": label, "used": spell(used)}
