"""Taking results in. The first for a candidate wins, and is on disk before anyone is told so."""

from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ae_grpc.names import id_of
from ae_grpc.scores import FAILURE_LABEL, make_failure
from ae_proxy import scoring
from ae_proxy.cache.experiments import OUTBOX, Experiment, experiment_by_id
from ae_proxy.outbox.submissions import DELIVERED, PENDING, SUBMISSIONS, submission_from
from ae_proxy.runtime import Runtime
from ae_proxy.settings import MAX_BATCH, MAX_RESULT_BYTES
from ae_proxy.store.connection import Transaction

# Makes a submission due now, whatever it met before.
_AFRESH = f"state = {PENDING}, due = 0, failures = 0, error = NULL"


class Intake:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def record(
        self, experiment: Experiment, results: Sequence[pb.Result], *, measured: bool
    ) -> list[pb.Receipt]:
        """Stores a batch in one commit. A bad entry does not cost the others their place."""
        if len(results) > MAX_BATCH:
            raise InvalidArgumentError(
                f"A batch holds up to {MAX_BATCH} results; got {len(results)}."
            )
        return await self._runtime.db.write(
            lambda tx: [self._record(tx, experiment, result, measured) for result in results]
        )

    def penalise(self, tx: Transaction, experiment: int, program: int, reason: str) -> None:
        """Fails a candidate on the proxy's own authority, to free its slot upstream."""
        rules = experiment_by_id(tx, experiment).scoring
        penalty = scoring.for_upstream(make_failure(reason), rules, measured=False)
        self._enqueue(tx, experiment, program, penalty.SerializeToString(), provisional=True)

    def offer_again(self, tx: Transaction, program: int, upstream_token: str) -> bool:
        """Sends a kept result with a new lock token, and says whether there was one."""
        update = f"UPDATE submissions SET upstream_token = ?, {_AFRESH} WHERE program = ?"
        if kept := bool(tx.run(update, upstream_token, program)):
            self._runtime.signals.notify_on_commit(tx, OUTBOX)
        return kept

    async def retry(self, name: str) -> pb.Submission:
        """Makes a result that is not delivered due now."""

        def change(tx: Transaction) -> pb.Submission:
            if not (row := tx.row(f"{SUBMISSIONS} WHERE p.name = ?", name)):
                raise NotFoundError(f"The proxy has no result for {name}.")
            if row["state"] == DELIVERED:
                raise FailedPreconditionError(f"Upstream has the result for {name} already.")
            tx.run(f"UPDATE submissions SET {_AFRESH} WHERE id = ?", row["id"])
            self._runtime.signals.notify_on_commit(tx, OUTBOX)
            return submission_from(tx.rows(f"{SUBMISSIONS} WHERE s.id = ?", row["id"])[0])

        return await self._runtime.db.write(change)

    def _record(
        self, tx: Transaction, experiment: Experiment, result: pb.Result, measured: bool
    ) -> pb.Receipt:
        name = f"{experiment.name}/alphaEvolvePrograms/{id_of(result.program)}"
        program = tx.value(
            """SELECT id FROM programs JOIN lease_tokens ON program = id
            WHERE name = ? AND token = ?""",
            name, result.lock_token,
        )  # fmt: skip
        receipt = pb.Receipt(program=name, outcome=pb.Receipt.OUTCOME_INVALID)
        if not program:
            receipt.message = "No lease on this program of this experiment ever had this token."
        elif result.ByteSize() > MAX_RESULT_BYTES:
            receipt.message = f"The result is over {MAX_RESULT_BYTES} bytes. Shorten its insights."
        elif self._store(tx, experiment.id, program, _normalised(result, experiment, measured)):
            receipt.outcome = pb.Receipt.OUTCOME_STORED
        else:
            receipt.outcome = pb.Receipt.OUTCOME_SUPERSEDED
            receipt.message = "The candidate already has another result."
        return receipt

    def _store(self, tx: Transaction, experiment: int, program: int, evaluation: bytes) -> bool:
        if self._enqueue(tx, experiment, program, evaluation, provisional=False):
            return True
        if tx.run(
            f"""UPDATE submissions SET evaluation = ?, provisional = FALSE, bare = FALSE, {_AFRESH}
            WHERE program = ? AND provisional AND state != {DELIVERED}""",
            evaluation, program,
        ):  # fmt: skip
            self._runtime.signals.notify_on_commit(tx, OUTBOX)
        stored = tx.value("SELECT evaluation FROM submissions WHERE program = ?", program)
        return bool(stored == evaluation)

    def _enqueue(
        self,
        tx: Transaction,
        experiment: int,
        program: int,
        evaluation: bytes,
        *,
        provisional: bool,
    ) -> bool:
        """Moves a candidate into the outbox, and says whether it still lacked a result."""
        if not tx.run(
            """INSERT INTO submissions
            (program, experiment, upstream_token, evaluation, provisional, created)
            SELECT program, experiment, upstream_token, ?, ?, ?
            FROM candidates WHERE program = ?""",
            evaluation, provisional, self._runtime.clock(), program,
        ):  # fmt: skip
            return False
        tx.run("DELETE FROM candidates WHERE program = ?", program)
        self._runtime.signals.notify_on_commit(tx, OUTBOX)
        self._runtime.signals.notify_on_commit(tx, experiment)
        return True


def _normalised(result: pb.Result, experiment: Experiment, measured: bool) -> bytes:
    evaluation = pb.AlphaEvolveProgramEvaluation()
    evaluation.CopyFrom(result.evaluation)
    if result.failure:
        evaluation.insights.insights.add(label=FAILURE_LABEL, text=result.failure)
    return scoring.for_upstream(
        evaluation, experiment.scoring, measured=measured
    ).SerializeToString()
