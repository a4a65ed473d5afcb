"""The engine's programs: the seed, and reading them."""

from ae_grpc import v1alpha as pb
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_grpc.names import ProgramName
from ae_grpc.states import ExperimentState, ProgramState
from ae_grpc.task.rules import seed_problems
from ae_grpc.times import timestamp
from ae_proxy.engine import births, experiments, population
from ae_proxy.engine.context import Context, new_id
from ae_proxy.store import catalog, listing
from ae_proxy.store.connection import Connection, Transaction


def create_seed(
    tx: Transaction, request: pb.CreateAlphaEvolveProgramRequest, context: Context
) -> pb.AlphaEvolveProgram:
    experiment = experiments.load(tx, request.parent, context.now)
    given, language = request.alpha_evolve_program, experiment.resource.config.program_language
    if problem := next(seed_problems(given.content, language), None):
        raise InvalidArgumentError(problem)
    check_scores(given.evaluation)
    if experiment.resource.state != ExperimentState.CREATED:
        raise experiments.wrong_state("seed", experiment)
    if experiment.resource.initial_alpha_evolve_program:
        raise FailedPreconditionError("The experiment has its initial program already.")
    seed = pb.AlphaEvolveProgram(
        name=ProgramName.under(request.parent, new_id()),
        create_time=timestamp(context.now),
        state=ProgramState.COMPLETED,
        content=given.content,
        evaluation=given.evaluation,
    )
    births.claim(tx, experiment.id, seed.content)
    program = catalog.put(tx, experiment.id, seed)
    tx.run(
        "UPDATE experiments SET seed = ?, seed_name = ?, main_metric = ? WHERE id = ?",
        program, seed.name, seed.evaluation.scores.scores[0].metric, experiment.id,
    )  # fmt: skip
    population.admit(tx, experiments.load(tx, request.parent, context.now), program, island=None)
    return seed


def get(
    db: Connection, request: pb.GetAlphaEvolveProgramRequest, _: Context
) -> pb.AlphaEvolveProgram:
    if not (program := catalog.by_name(db, request.name)):
        raise NotFoundError(f"There is no program {request.name}.")
    return program


def list_all(
    db: Connection, request: pb.ListAlphaEvolveProgramsRequest, context: Context
) -> pb.ListAlphaEvolveProgramsResponse:
    return listing.list_programs(db, experiments.load(db, request.parent, context.now).id, request)


def check_scores(evaluation: pb.AlphaEvolveProgramEvaluation) -> None:
    if not evaluation.scores.scores:
        raise InvalidArgumentError("evaluation_results.scores must not be empty.")
    if not all(each.metric and abs(each.score) < float("inf") for each in evaluation.scores.scores):
        raise InvalidArgumentError("Each score needs a metric and a finite value.")
