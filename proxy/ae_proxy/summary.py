"""An experiment's scoring and counts at one moment, with the cursor to watch on from."""

from ae_grpc import v1alpha as pb
from ae_grpc.scores import follow_results
from ae_grpc.states import ProgramState
from ae_proxy.cache.experiments import experiment_by_id
from ae_proxy.cache.programs import Programs, tolerating
from ae_proxy.outbox.submissions import PENDING, REJECTED, count_submissions
from ae_proxy.store import catalog
from ae_proxy.store.connection import Connection


async def summarise(
    db: Connection, programs: Programs, name: str, *, allow_stale: bool
) -> pb.ExperimentSummary:
    experiment = await programs.mirror.catch_up(name, allow_stale=allow_stale)
    with tolerating(allow_stale):
        await programs.with_scoring(experiment)
    with db.snapshot():
        experiment = experiment_by_id(db, experiment.id)
        seeds, failed_seeds = db.rows(
            "SELECT count(*), total(failed) FROM programs WHERE name = ? AND state = ?",
            experiment.seed_name, ProgramState.COMPLETED,
        )[0]  # fmt: skip
        scoring = experiment.scoring
        newest = """SELECT id FROM programs WHERE experiment = ? AND state = ? AND NOT failed
            ORDER BY created DESC LIMIT 1"""
        if scoring.inferred and (row := db.row(newest, experiment.id, ProgramState.COMPLETED)):
            follow_results(scoring, catalog.head_of(db, row["id"]).evaluation)
        return pb.ExperimentSummary(
            experiment=experiment.resource,
            scoring=scoring if scoring.metrics else None,
            evaluated_count=experiment.row["completed"] - seeds,
            failed_count=experiment.row["failed"] - int(failed_seeds),
            pending_count=count_submissions(db, experiment.id, PENDING),
            rejected_count=count_submissions(db, experiment.id, REJECTED),
            cursor=str(db.value("SELECT max(id) FROM events")),
        )
