"""What runs have spent, in words and side by side."""

import itertools
from collections.abc import Iterator, Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import spell_cost, spell_seconds
from ae_grpc.api.fields import seconds_in, state_name
from ae_grpc.api.scores import main_metric
from ae_grpc.api.text import shortened
from ae_grpc.cli.output import table
from ae_grpc.results.lookup import as_json, nickname
from ae_grpc.results.winner import verification_of
from ae_grpc.task.fingerprint import digests_in

Run = pb.CompareExperimentsResponse.Run
_WIDTH = 48  # Of a setting's value.
_NO_OTHER_ROW = ("seed", "evaluator", "set of files")  # Parts of a task's fingerprint.


def describe_spending(spending: pb.Spending) -> str:
    parts = [spell_seconds(seconds_in(spending.wall_time))]
    parts += [f"{spending.tokens:,} tokens"] if spending.tokens else []
    parts += [f"a cost of {spell_cost(spending.cost)}"] if spending.HasField("cost") else []
    if spending.HasField("time_left"):
        more = f"about {spell_seconds(seconds_in(spending.time_left))} to go"
        if spending.HasField("expected_cost"):
            more += f", to a cost of about {spell_cost(spending.expected_cost)}"
        parts[-1] += f"; {more}"
    return ", ".join(parts)


def comparison_as_json(comparison: pb.CompareExperimentsResponse) -> dict[str, object]:
    return {
        "runs": [_figures(each) for each in comparison.runs],
        "differences": dict(_differences(comparison)),
    }


def comparison_tables(comparison: pb.CompareExperimentsResponse) -> Iterator[str]:
    names = [nickname(each.summary.experiment.name) for each in comparison.runs]
    columns = [_column(each) for each in comparison.runs]
    yield table(("", *names), ((row, *(each[row] for each in columns)) for row in columns[0]))
    rows = [(name, *_shortened_values(name, values)) for name, values in _differences(comparison)]
    yield "\n" + (table(("What differs", *names), rows) if rows else "No setting differs.")


def _figures(run: Run) -> dict[str, object]:
    summary, spending = run.summary, run.summary.spending
    return {
        "experiment": summary.experiment.name,
        "nickname": nickname(summary.experiment.name),
        "state": pb.AlphaEvolveExperiment.State.Name(summary.experiment.state),
        "stopped": summary.experiment.HasField("stop"),
        "metric": main_metric(summary.scoring),
        "seed_score": _score(summary.seed),
        "best_score": _score(summary.best),
        "best_program": summary.best.program.name,
        "gain": run.gain if run.HasField("gain") else None,
        "verification": (found := verification_of(summary)) and as_json(found),
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "tokens": spending.tokens,
        "cost": spending.cost if spending.HasField("cost") else None,
        "seconds": seconds_in(spending.wall_time),
    }


def _column(run: Run) -> dict[str, object]:
    summary, spending, seed = run.summary, run.summary.spending, _score(run.summary.seed)
    gain = f"{run.gain:.4g}" + (f" ({run.gain / abs(seed):.1%})" if seed else "")
    return {
        "State": state_name(summary.experiment),
        "Metric": main_metric(summary.scoring),
        "Seed": seed,
        "Best": _score(summary.best),
        "Gain, unverified": gain if run.HasField("gain") else "",
        "Gain, verified": _verified_gain(summary),
        "Candidates": f"{summary.evaluated_count:,}",
        "Failures": f"{summary.failed_count:,}",
        "Tokens": f"{spending.tokens:,}",
        "Cost": spell_cost(spending.cost) if spending.HasField("cost") else "no prices",
        "Time": spell_seconds(seconds_in(spending.wall_time)),
    }


def _verified_gain(summary: pb.ExperimentSummary) -> str:
    if not (found := verification_of(summary)):
        return "not measured"
    return f"{found.gain:.4g}" if found.confirmed else "none"


def _score(program: pb.MeasuredProgram) -> float | None:
    return program.measurements[0].value if program.measurements else None


def _differences(comparison: pb.CompareExperimentsResponse) -> Iterator[tuple[str, list[str]]]:
    """The proxy cannot read a `task_version`, so it is taken apart here."""
    for each in comparison.differences:
        if each.setting != "task_version":
            yield each.setting, [*each.values]
            continue
        for part in _NO_OTHER_ROW:
            digests = [digests_in(version).get(part, "") for version in each.values]
            if len(set(digests) - {""}) > 1:
                yield f"digest of the task's {part}", digests


def _shortened_values(setting: str, values: Sequence[str]) -> list[str]:
    """Shortens long values to the part where they begin to differ."""
    if setting == "origin":
        return [each and nickname(each) for each in values]
    if setting == "engine":
        return ["/".join(each.split("/")[1::2]) for each in values]
    same = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*values, strict=False))
    common = len([*same]) if max(map(len, values)) > _WIDTH else 0
    start = max(0, common - _WIDTH // 4)
    return [shortened("…" * bool(start) + each[start:], _WIDTH) for each in values]
