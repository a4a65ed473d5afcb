"""Choosing a parent and making a new program from it."""

from ae_grpc import v1alpha as pb
from ae_grpc.names import ProgramName
from ae_grpc.states import ProgramState
from ae_proxy.engine import programs
from ae_proxy.engine.context import Context, new_id
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.mutation import mutate
from ae_proxy.store import catalog
from ae_proxy.store.database import Transaction

# Parents come from this many leaders, each half as likely as the one above it.
_LEADERS = 8
# After this many duplicates in a row, the program is taken to have no variants left.
_ATTEMPTS = 60


def breed(
    tx: Transaction, experiment: Experiment, context: Context
) -> pb.AlphaEvolveProgram | None:
    """Returns a candidate that the experiment has not had yet, if one can be found."""
    leaders = tx.rows(
        """SELECT program FROM scores WHERE experiment = ? AND metric = ?
        ORDER BY score DESC, program DESC LIMIT ?""",
        experiment.id, experiment.main_metric, _LEADERS,
    ) or tx.rows(
        "SELECT id FROM programs WHERE name = ?", experiment.resource.initial_alpha_evolve_program
    )  # fmt: skip
    weights = [0.5**rank for rank in range(len(leaders))]
    for attempt in range(_ATTEMPTS):
        parent = catalog.by_id(tx, context.random.choices(leaders, weights)[0][0])
        content = mutate(parent.content, context.random, boldness=1.3**attempt)
        if programs.claim(tx, experiment.id, content):
            return pb.AlphaEvolveProgram(
                name=ProgramName.under(experiment.resource.name, new_id()),
                create_time=context.timestamp,
                state=ProgramState.EVALUATING,
                content=content,
                parent_programs=[parent.name],
            )
    return None
