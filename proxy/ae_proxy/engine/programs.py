"""Google's rules for programs: the seed, and handing candidates out under locks."""

import secrets
from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import Reason, make_stop
from ae_grpc.api.fields import ExperimentState, ProgramState, timestamp
from ae_grpc.api.rules import seed_problems
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.engine import generators, spending
from ae_proxy.engine.context import Context
from ae_proxy.engine.experiments import wrong_state
from ae_proxy.engine.search import population
from ae_proxy.engine.store import candidates, experiments
from ae_proxy.engine.store.experiments import Experiment
from ae_proxy.engine.tuning import generator
from ae_proxy.store import catalog, listing


def create_seed(
    tx: Transaction, request: pb.CreateAlphaEvolveProgramRequest, context: Context
) -> pb.AlphaEvolveProgram:
    experiment = experiments.load(tx, request.parent, context.now)
    given, language = request.alpha_evolve_program, experiment.resource.config.program_language
    if problem := next(seed_problems(given.content, language), None):
        raise InvalidArgumentError(problem)
    _check_scores(given.evaluation)
    if experiment.resource.state != ExperimentState.CREATED:
        raise wrong_state("seed", experiment)
    if experiment.resource.initial_alpha_evolve_program:
        raise FailedPreconditionError("The experiment has its initial program already.")
    seed = context.new_program(request.parent)
    seed.state = ProgramState.COMPLETED
    seed.content.CopyFrom(given.content)
    seed.evaluation.CopyFrom(given.evaluation)
    candidates.claim(tx, experiment.id, seed.content)
    program = catalog.put(tx, experiment.id, seed)
    experiments.set_seed(tx, experiment.id, program, seed)
    population.admit(tx, experiments.load(tx, request.parent, context.now), program, island=None)
    return seed


def inherit(
    tx: Transaction, name: str, programs: Sequence[pb.AlphaEvolveProgram], context: Context
) -> None:
    """Adds scored programs from an earlier run beside the seed, unless they are there."""
    experiment = experiments.load(tx, name, context.now)
    for number, program in enumerate(programs):
        if catalog.by_name(tx, program.name):
            continue
        program.state = ProgramState.COMPLETED
        program.create_time.CopyFrom(timestamp(context.now))
        genes = None if experiment.models else generator.genes_of(tx, experiment, program.content)
        candidates.claim(tx, experiment.id, program.content)
        row_id = candidates.add_inherited(tx, experiment.id, program, genes)
        experiments.count_inherited(tx, experiment.id)
        if experiment.models or genes:
            population.admit(tx, experiment, row_id, number % population.ISLANDS)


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


def _check_scores(evaluation: pb.AlphaEvolveProgramEvaluation) -> None:
    if not evaluation.scores.scores:
        raise InvalidArgumentError("evaluation_results.scores must not be empty.")
    if not all(each.metric and abs(each.score) < float("inf") for each in evaluation.scores.scores):
        raise InvalidArgumentError("Each score needs a metric and a finite value.")


def acquire(
    tx: Transaction, request: pb.AcquireProgramsRequest, context: Context
) -> pb.AcquireProgramsResponse:
    """Offers what is ready or unlocked, and fills the free slots from the best parents so far."""
    if request.desired_programs_count < 0:
        raise InvalidArgumentError("desired_programs_count must not be negative.")
    wanted = request.desired_programs_count or 1
    experiment = experiments.load(tx, request.parent, context.now)
    if experiment.resource.state != ExperimentState.RUNNING:
        return pb.AcquireProgramsResponse()
    locks = candidates.slots(tx, experiment.id)
    if experiment.shortfall and set(locks.values()) <= {None}:  # All that is written has scores.
        spending.stop_short(tx, experiment, experiment.shortfall, context.now)
        return pb.AcquireProgramsResponse()
    room = min(
        experiment.run.concurrency - len(locks),
        experiment.run.max_programs - experiment.resource.stats.candidates_count,
    )
    paid_for = spending.affordable(tx, experiment, room, unwritten=[*locks.values()].count(None))
    _require_endpoint(experiment, context)
    offered = [each for each, end in locks.items() if end is not None and end <= context.now]
    offered += generators.fill_slots(tx, experiment, context, paid_for, wanted - len(offered))
    if room > 0 and not (offered or candidates.slots(tx, experiment.id)):
        if paid_for:  # There is no new program left to make.
            experiments.end(tx, request.parent)
        else:
            stop = make_stop(Reason.REASON_COST, experiment.budget, context.now)
            spending.stop_short(tx, experiment, stop, context.now)
    if offered:
        experiments.note_activity(tx, experiment.id, context.now)
    return pb.AcquireProgramsResponse(
        programs=[_lock(tx, experiment, program, context) for program in offered[:wanted]]
    )


def _require_endpoint(experiment: Experiment, context: Context) -> None:
    if experiment.models and not context.generation.has_models:
        raise FailedPreconditionError(
            f"This experiment's candidates come from {experiment.resource.generator}, and the "
            "engine has no model endpoint now.",
            pb.ErrorReason.ERROR_REASON_NO_MODEL_ENDPOINT,
            remedy="Give --model-url or --models-file again, or start another run with --new.",
        )


def submit(
    tx: Transaction, request: pb.SubmitProgramsEvaluationsRequest, context: Context
) -> pb.SubmitProgramsEvaluationsResponse:
    if len(request.evaluation_submissions) != 1:
        raise InvalidArgumentError("Exactly one evaluation submission is required.")
    (submission,) = request.evaluation_submissions
    if not submission.program:
        raise InvalidArgumentError("Program is required for each evaluation submission.")
    if not submission.lock_token:
        raise InvalidArgumentError("Lock token is required for each evaluation submission.")
    _check_scores(submission.evaluation)
    experiment = experiments.load(tx, request.parent, context.now)
    program = _unlock(tx, experiment, submission, context)
    resource = experiment.resource
    # One that was stopped or has failed can be resumed, so a result that is paid for still counts.
    interrupted = resource.HasField("stop") or resource.state == ExperimentState.FAILED
    if resource.state != ExperimentState.RUNNING and not interrupted:
        raise FailedPreconditionError("Precondition check failed.")
    catalog.complete(tx, program, submission.evaluation)
    generators.learn(tx, experiment, program)
    experiments.note_activity(tx, experiment.id, context.now)
    return pb.SubmitProgramsEvaluationsResponse()


def _lock(
    tx: Transaction, experiment: Experiment, program_id: int, context: Context
) -> pb.AlphaEvolveProgram:
    program = catalog.by_id(tx, program_id)
    program.lock_token = f"lock-{secrets.token_hex(12)}"
    expiry = context.now + context.lock_seconds
    candidates.lock(tx, experiment.id, program_id, program.lock_token, expiry)
    return program


def _unlock(
    tx: Transaction,
    experiment: Experiment,
    submission: pb.AlphaEvolveProgramEvaluationSubmission,
    context: Context,
) -> int:
    name = submission.program
    if not (lock := candidates.lock_on(tx, experiment.id, name)):
        raise NotFoundError(f"There is no program {name} in this experiment.")
    if lock.state != ProgramState.EVALUATING:
        raise FailedPreconditionError(
            f"Program {name} is not in expected state. Expected state: EVALUATION_IN_PROGRESS, "
            f"actual state: {ProgramState.Name(lock.state)}"
        )
    expected = lock.token if lock.expiry > context.now else ""
    if submission.lock_token != expected:
        raise FailedPreconditionError(
            f"Program {name} has unexpected lock token. Expected token: '{expected}', "
            f"actual token: '{submission.lock_token}'"
        )
    candidates.unlock(tx, lock.program)
    return lock.program
