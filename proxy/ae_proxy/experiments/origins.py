"""Going on from an earlier run: what is taken over, and the lineage across runs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.blocks import evolving_text
from ae_grpc.api.fields import layout_problem, texts_of
from ae_grpc.api.scores import (
    MeasuredScores,
    add_measurements,
    flaw_in,
    for_upstream,
    insights_of,
    make_evaluation,
    to_upstream,
    upstream_scores,
    with_measurements,
)
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_grpc.names import ExperimentName, ProgramName
from ae_proxy.base.database import Database
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.experiments.descent import Descent
from ae_proxy.experiments.progress import Progress
from ae_proxy.experiments.variety import most_varied
from ae_proxy.store import experiments
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.paging import page_size_of
from ae_proxy.upstream import Steerable

_USUAL_PROGRAMS = 6
_MAX_PROGRAMS = 20
_POOL = 200  # The best, among which the varied are sought.
# Characters. Google puts the context into every prompt, and bills for it each time.
_MAX_CONTEXT = 20_000


@dataclass
class Origins:
    _db: Database
    _steerable: Steerable | None
    _experiments: ExperimentCache
    _programs: ProgramCache
    _progress: Progress

    async def choose(self, name: str, count: int) -> pb.Origin:
        """Only programs that are no worse than the seed, or than the origin's base, are picked."""
        if count < 0:
            raise InvalidArgumentError("max_programs must not be negative.")
        best = await self._progress.best(pb.ListBestProgramsRequest(parent=name, page_size=_POOL))
        experiment = await self._experiments.find(name)
        if not (best.programs and experiment.seed_name):
            raise FailedPreconditionError("The experiment has no program with a score.")
        scoring, seed = experiment.scoring, await self._programs.get(experiment.seed_name)
        metric = best.programs[0].measurements[0].metric
        earlier = experiments.origin_of(self._db.read, experiment.id)
        base = earlier.base if earlier else with_measurements(seed, scoring)
        known = to_upstream(MeasuredScores({m.metric: m.value for m in base.measurements}), scoring)
        floor = min(each.get(metric, -math.inf) for each in (upstream_scores(seed), known))
        pool = [e.program for e in best.programs if upstream_scores(e.program)[metric] >= floor]
        if first := await self._verified_first(experiment, best.programs[0].program.name):
            pool = [first, *(each for each in pool if each.name != first.name)]
        chosen = await most_varied(pool, min(count or _USUAL_PROGRAMS, _MAX_PROGRAMS))
        descent = Descent(self._db.read, experiment)
        ancestors: dict[str, pb.MeasuredProgram] = {}
        for each in chosen:
            line = await descent.shortened_line(each.name)
            ancestors |= {ancestor.program.name: ancestor for ancestor in line}
        return pb.Origin(
            experiment=experiment.name,
            programs=[with_measurements(each, scoring) for each in chosen],
            ancestors=ancestors.values(),
            base=base,
            task_version=experiment.task_version,
            verified=first is not None,
        )

    async def _verified_first(self, run: Experiment, best: str) -> pb.AlphaEvolveProgram | None:
        """Returns the winner, or after no gain the seed, unless the verdict is out of date."""
        if not (found := run.verification) or found.best_then != best:
            return None
        return await self._programs.get(found.program if found.confirmed else str(run.seed_name))

    async def get(self, name: str) -> pb.Origin:
        experiment = await self._experiments.find(name)
        if not (origin := experiments.origin_of(self._db.read, experiment.id)):
            raise NotFoundError("The experiment was not launched with an origin.")
        return origin

    async def ancestors(self, request: pb.ListAncestorsRequest) -> pb.ListAncestorsResponse:
        """A page's token is the name of its first program."""
        name, size = ExperimentName.within(ProgramName(request.name)), page_size_of(request)
        await self._progress.summary(name, allow_stale=request.allow_stale)
        descent = Descent(self._db.read, await self._experiments.find(name))
        line = itertools.islice(descent.names(request.page_token or request.name), size + 1)
        if not (page := await descent.measured(line)):
            raise NotFoundError(f"There is no program {request.page_token[:300] or request.name}.")
        token = page.pop().program.name if len(page) > size else ""
        return pb.ListAncestorsResponse(programs=page, next_page_token=token)

    def config_for(self, request: pb.LaunchExperimentRequest) -> pb.AlphaEvolveExperimentConfig:
        """Returns the config with room for the origin's other programs, or with their text."""
        config, others = pb.AlphaEvolveExperimentConfig(), _others(request)
        config.CopyFrom(request.config)
        if self._steerable:
            config.run_settings.max_programs += len(others)
        elif shown := _as_context(others):
            settings = config.generation_settings
            settings.context = f"{settings.context}\n\n{shown}".lstrip()
        return config

    async def hand_over(self, request: pb.LaunchExperimentRequest, experiment: Experiment) -> None:
        """Gives an experiment that has its seed the other programs, and notes their descent."""
        origin, others = request.origin, {}
        if self._steerable:
            others = {_name_within(experiment, each): each for each in _others(request)}
            programs = [_for_upstream(name, e, experiment.scoring) for name, e in others.items()]
            await self._steerable.inherit(experiment.name, programs)
            self._experiments.mark_changed(experiment.name)
            await self._programs.fetch(experiment, *others)
        seeds = {str(experiment.seed_name): e for e in origin.programs if _is_seed(e, request)}
        for name, original in (seeds | others).items():
            copy = pb.AlphaEvolveProgram(name=name, parent_programs=[original.program.name])
            origin.ancestors.add(program=copy, measurements=original.measurements)
        brief = pb.ExperimentSummary.Continuation(
            experiment=origin.experiment,
            inherited_count=len(others),
            base_measurements=origin.base.measurements,
        )
        await self._db.run(experiments.save_origin, experiment.id, origin, brief)


def take_seed(request: pb.LaunchExperimentRequest) -> None:
    """Fills in a launch's seed from its origin, unless it has one."""
    if not request.origin.programs or request.experiment:
        raise InvalidArgumentError("An origin needs at least one program, and a new experiment.")
    if not request.HasField("seed"):
        first = request.origin.programs[0]
        request.seed.CopyFrom(first.program.content)
        request.seed_evaluation.CopyFrom(make_evaluation({}, insights_of(first.program.evaluation)))
        request.seed_measurements.extend(first.measurements)


def check_origin(origin: pb.Origin, scoring: pb.Scoring) -> None:
    ExperimentName(origin.experiment)
    ids = {ProgramName(each.program.name).id for each in origin.programs}
    if len(ids) < len(origin.programs) or len(ids) > _MAX_PROGRAMS:
        raise InvalidArgumentError(f"An origin takes up to {_MAX_PROGRAMS} different programs.")
    for each in origin.programs:
        if problem := layout_problem(each.program.content) or flaw_in(_evaluation(each), scoring):
            raise InvalidArgumentError(f"The origin's {each.program.name} is of no use: {problem}.")


def _is_seed(each: pb.MeasuredProgram, request: pb.LaunchExperimentRequest) -> bool:
    return texts_of(each.program.content) == texts_of(request.seed)


def _others(request: pb.LaunchExperimentRequest) -> list[pb.MeasuredProgram]:
    return [each for each in request.origin.programs if not _is_seed(each, request)]


def _name_within(experiment: Experiment, original: pb.MeasuredProgram) -> str:
    """A copy keeps its ID, so that a launch that is repeated makes the same one."""
    return ProgramName.under(experiment.name, ProgramName(original.program.name).id)


def _evaluation(each: pb.MeasuredProgram) -> pb.AlphaEvolveProgramEvaluation:
    evaluation = make_evaluation({}, insights_of(each.program.evaluation))
    add_measurements(evaluation, each.measurements)
    return evaluation


def _for_upstream(
    name: str, original: pb.MeasuredProgram, scoring: pb.Scoring
) -> pb.AlphaEvolveProgram:
    evaluation = for_upstream(_evaluation(original), scoring, measured=True)
    return pb.AlphaEvolveProgram(name=name, content=original.program.content, evaluation=evaluation)


def _as_context(programs: Sequence[pb.MeasuredProgram]) -> str:
    """Shows as many whole programs as fit."""
    shown = ""
    for each in programs:
        scores = ", ".join(
            f"{m.metric} = {m.value}" + " (lower is better)" * m.minimize for m in each.measurements
        )
        text = f"\n\nWith {scores}:\n{evolving_text(each.program.content)}"
        if len(shown) + len(text) <= _MAX_CONTEXT:
            shown += text
    return shown and f"An earlier search also found these versions of the evolve blocks.{shown}"
