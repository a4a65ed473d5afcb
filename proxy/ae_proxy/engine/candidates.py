"""Handing candidates out under locks, and taking their scores."""

import itertools
import secrets

from ae_grpc import v1alpha as pb
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_grpc.states import ExperimentState, ProgramState
from ae_proxy.engine import births, experiments, population, programs
from ae_proxy.engine.context import Context
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.tuning import breeding
from ae_proxy.store import catalog
from ae_proxy.store.connection import Transaction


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
    locks = tx.rows("SELECT program, expiry FROM locks WHERE experiment = ?", experiment.id)
    offered = [program for program, end in locks if end is not None and end <= context.now][:wanted]
    room = min(
        experiment.run.concurrency - len(locks),
        experiment.run.max_programs - experiment.resource.stats.candidates_count,
    )
    if experiment.models:
        _draft(tx, experiment, context, room)
    else:  # It takes no time, so it waits for the newest results until a worker asks.
        count = min(room, wanted - len(offered))
        children = (breeding.breed(tx, experiment, context) for _ in range(count))
        offered += filter(None, itertools.takewhile(bool, children))
        if not offered and not locks:  # There is no new program left to make.
            update = "UPDATE experiments SET state = ? WHERE id = ?"
            tx.run(update, ExperimentState.COMPLETED, experiment.id)
    if offered:
        _note_activity(tx, experiment, context)
    return pb.AcquireProgramsResponse(
        programs=[_lock(tx, experiment, program, context) for program in offered]
    )


def _draft(tx: Transaction, experiment: Experiment, context: Context, count: int) -> None:
    if not context.generation.model_url:
        raise FailedPreconditionError(
            f"This experiment's candidates come from {experiment.resource.generator}, and the "
            "engine has no model endpoint now.",
            pb.ErrorReason.ERROR_REASON_NO_MODEL_ENDPOINT,
            remedy="Give --model-url again, or start another run with --new.",
        )
    for _ in range(count):
        births.record(tx, experiment, births.begin(tx, experiment, context), [], None)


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
    programs.check_scores(submission.evaluation)
    experiment = experiments.load(tx, request.parent, context.now)
    program = _unlock(tx, experiment, submission, context)
    if experiment.resource.state != ExperimentState.RUNNING:
        raise FailedPreconditionError("Precondition check failed.")
    catalog.complete(tx, program, submission.evaluation)
    (birth,) = tx.rows("SELECT * FROM births WHERE program = ?", program)
    population.admit(tx, experiment, program, birth["island"])
    if not experiment.models:
        breeding.learn(tx, experiment, birth)
    _note_activity(tx, experiment, context)
    return pb.SubmitProgramsEvaluationsResponse()


def _lock(
    tx: Transaction, experiment: Experiment, program_id: int, context: Context
) -> pb.AlphaEvolveProgram:
    program = catalog.by_id(tx, program_id)
    program.lock_token = f"lock-{secrets.token_hex(12)}"
    replace, expiry = "REPLACE INTO locks VALUES (?, ?, ?, ?)", context.now + context.lock_seconds
    tx.run(replace, program_id, experiment.id, program.lock_token, expiry)
    return program


def _unlock(
    tx: Transaction,
    experiment: Experiment,
    submission: pb.AlphaEvolveProgramEvaluationSubmission,
    context: Context,
) -> int:
    name = submission.program
    row = tx.row(
        """SELECT id, state, token, expiry FROM programs p LEFT JOIN locks ON program = id
        WHERE name = ? AND p.experiment = ?""",
        name, experiment.id,
    )  # fmt: skip
    if not row:
        raise NotFoundError(f"There is no program {name} in this experiment.")
    if row["state"] != ProgramState.EVALUATING:
        raise FailedPreconditionError(
            f"Program {name} is not in expected state. Expected state: EVALUATION_IN_PROGRESS, "
            f"actual state: {ProgramState.Name(row['state'])}"
        )
    expected = row["token"] if row["expiry"] > context.now else ""
    if submission.lock_token != expected:
        raise FailedPreconditionError(
            f"Program {name} has unexpected lock token. Expected token: '{expected}', "
            f"actual token: '{submission.lock_token}'"
        )
    tx.run("DELETE FROM locks WHERE program = ?", row["id"])
    return int(row["id"])


def _note_activity(tx: Transaction, experiment: Experiment, context: Context) -> None:
    tx.run("UPDATE experiments SET active = ? WHERE id = ?", context.now, experiment.id)
