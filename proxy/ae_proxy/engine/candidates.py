"""Handing candidates out under locks, and taking their scores."""

import secrets

from ae_grpc import v1alpha as pb
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_grpc.states import ExperimentState
from ae_proxy.engine import experiments, programs
from ae_proxy.engine.context import Context
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.search import breed
from ae_proxy.store import catalog
from ae_proxy.store.database import Transaction


def acquire(
    tx: Transaction, request: pb.AcquireProgramsRequest, context: Context
) -> pb.AcquireProgramsResponse:
    """Offers again what is unlocked, and breeds the rest now, from the best parents so far."""
    if request.desired_programs_count < 0:
        raise InvalidArgumentError("desired_programs_count must not be negative.")
    wanted = request.desired_programs_count or 1
    experiment = experiments.load(tx, request.parent, context.now)
    if experiment.resource.state != ExperimentState.RUNNING:
        return pb.AcquireProgramsResponse()
    locks = tx.rows("SELECT program, expiry FROM locks WHERE experiment = ?", experiment.id)
    offered = [row["program"] for row in locks if row["expiry"] <= context.now][:wanted]
    room = min(
        wanted - len(offered),
        experiment.run.concurrency - len(locks),
        experiment.run.max_programs - experiment.resource.stats.candidates_count,
    )
    for _ in range(room):
        if not (child := breed(tx, experiment, context)):
            break
        offered.append(catalog.put(tx, experiment.id, child))
    if offered:
        _note_activity(tx, experiment, context)
    elif not locks:  # There is no new program left to make.
        update = "UPDATE experiments SET state = ? WHERE id = ?"
        tx.run(update, ExperimentState.COMPLETED, experiment.id)
    return pb.AcquireProgramsResponse(
        programs=[_lock(tx, experiment, program, context) for program in offered]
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
    programs.check_scores(submission.evaluation)
    experiment = experiments.load(tx, request.parent, context.now)
    program = _unlock(tx, experiment, submission, context)
    if experiment.resource.state != ExperimentState.RUNNING:
        raise FailedPreconditionError("Precondition check failed.")
    catalog.complete(tx, program, submission.evaluation)
    _note_activity(tx, experiment, context)
    return pb.SubmitProgramsEvaluationsResponse()


def _lock(
    tx: Transaction, experiment: Experiment, program_id: int, context: Context
) -> pb.AlphaEvolveProgram:
    program = catalog.by_id(tx, program_id)
    program.lock_token = f"lock-{secrets.token_hex(12)}"
    expiry = context.now + context.lock_seconds
    tx.run(
        "REPLACE INTO locks VALUES (?, ?, ?, ?)",
        program_id,
        experiment.id,
        program.lock_token,
        expiry,
    )
    return program


def _unlock(
    tx: Transaction,
    experiment: Experiment,
    submission: pb.AlphaEvolveProgramEvaluationSubmission,
    context: Context,
) -> int:
    name = submission.program
    row = tx.row(
        """SELECT id, token, expiry FROM programs p LEFT JOIN locks ON program = id
        WHERE name = ? AND p.experiment = ?""",
        name, experiment.id,
    )  # fmt: skip
    if not row:
        raise NotFoundError(f"There is no program {name} in this experiment.")
    if not row["token"]:
        raise FailedPreconditionError(
            f"Program {name} is not in expected state. Expected state: EVALUATION_IN_PROGRESS, "
            "actual state: COMPLETED"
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
