"""Having a model write the candidates that have a slot and no code yet."""

import asyncio
import functools
import itertools
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.backoff import Backoff
from ae_grpc.states import ExperimentState, ProgramState
from ae_proxy.engine import births, experiments, population
from ae_proxy.engine.context import Context
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.model import edits, prompt
from ae_proxy.engine.model.chat import Chat, EndpointError, Model, Reply
from ae_proxy.signals import Signals
from ae_proxy.store import catalog
from ae_proxy.store.connection import Transaction
from ae_proxy.store.database import Database
from ae_proxy.tasks import Tasks

_log = logging.getLogger(__name__)

_REPLIES_FOR_A_PARENT = 3  # The first, and corrections.
_PARENTS = 10  # For one candidate, before the model is taken to be unable.
_CALL_ATTEMPTS = 10
# A call is made only this soon after an acquire, which a waiting worker repeats.
_DEMAND_SECONDS = 3
_OTHERS, _OTHERS_FROM, _FAILURES = 2, 8, 2
_RECENT = 50  # Births to search for failures.


@dataclass(frozen=True)
class _Brief:
    parent: int
    content: pb.AlphaEvolveProgramContent
    model: Model
    messages: list[prompt.Message]


class Author:
    def __init__(
        self, db: Database, chat: Chat, now: Callable[[], Context], backoff: Backoff
    ) -> None:
        self._db = db
        self._chat = chat
        self._now = now
        self._backoff = backoff
        self._tasks = Tasks()
        self._asked_at: dict[str, float] = {}
        self._askers = Signals()
        self.trouble = ""  # What the endpoint's latest call met, if it failed.

    def write_drafts(self, name: str) -> bool:
        """Starts on each that is not in hand, and says whether there are any."""
        self._asked_at[name] = time.monotonic()
        self._askers.notify(name)
        drafts = self._db.read.rows(
            """SELECT program FROM locks JOIN experiments e ON e.id = experiment
            WHERE name = ? AND expiry IS NULL AND e.state = ?""",
            name, ExperimentState.RUNNING,
        )  # fmt: skip
        for (program,) in drafts:
            self._tasks.start(program, functools.partial(self._write, name, program))
        return bool(drafts)

    async def close(self) -> None:
        await self._tasks.cancel()
        await self._chat.close()

    async def _write(self, name: str, program: int) -> None:
        try:
            reason = await self._try_parents(name, program)
        except EndpointError as error:
            reason, self.trouble = str(error), ""
        if reason:
            _log.error("An experiment has failed: %s", reason, extra={"resource": name})
            await self._db.write(lambda tx: experiments.fail(tx, name, reason))

    async def _try_parents(self, name: str, program: int) -> str:
        """Returns why the candidate cannot be written, or ""."""
        context, reason = self._now(), ""
        earlier = """SELECT count(*) FROM births WHERE program <= ?1
            AND experiment = (SELECT experiment FROM births WHERE program = ?1)"""
        rng = context.random_for(-self._db.read.value(earlier, program))
        for _ in range(_PARENTS):
            brief = await self._db.write(lambda tx: self._brief(tx, name, program, rng))
            messages = brief.messages
            for _ in range(_REPLIES_FOR_A_PARENT):
                seed = None if context.generation.seed is None else rng.randrange(1 << 31)
                if not (reply := await self._ask(name, brief.model, messages, seed)):
                    return ""
                finish = functools.partial(self._finish, name, program, brief, reply)
                if not (reason := await self._db.write(finish)):
                    return ""
                _log.info("A reply was of no use: %s", reason, extra={"resource": name})
                messages = [*messages, *prompt.correction(reply.text, reason)]
        tries = _PARENTS * _REPLIES_FOR_A_PARENT
        return f"The model gave no usable edit in {tries} replies. The last: {reason}"

    async def _ask(
        self, name: str, model: Model, messages: list[prompt.Message], seed: int | None
    ) -> Reply | None:
        """Returns None once the experiment has stopped running, which ends the spending."""
        for failures in itertools.count(1):
            if time.monotonic() > self._asked_at[name] + _DEMAND_SECONDS:
                await self._askers.wait(self._askers.next(name))
            experiment = experiments.load(self._db.read, name, self._now().now)
            if experiment.resource.state != ExperimentState.RUNNING:
                break
            try:
                reply, self.trouble = await self._chat.ask(model, messages, seed), ""
                return reply
            except EndpointError as error:
                self.trouble = str(error)
                if not error.transient or failures >= _CALL_ATTEMPTS:
                    raise
                _log.warning("The model's endpoint failed: %s", error)
                await asyncio.sleep(self._backoff.delay(failures, error.retry_after))
        return None

    def _brief(self, tx: Transaction, name: str, program: int, rng: random.Random) -> _Brief:
        context = self._now()
        experiment = experiments.load(tx, name, context.now)
        config = experiment.resource.config
        island = tx.value("SELECT island FROM births WHERE program = ?", program)
        chosen = population.choose(tx, experiment, island, rng)
        good = [each for each in population.best(tx, experiment, _OTHERS_FROM) if each != chosen]
        others = rng.sample(good, min(_OTHERS, len(good)))
        load, parent = functools.partial(catalog.by_id, tx), catalog.by_id(tx, chosen)
        failures = _failures(tx, experiment, chosen)
        messages = prompt.messages_for(config, parent, [*map(load, others)], [*map(load, failures)])
        models = experiment.models
        weights = [each.weight if each.HasField("weight") else 1 for each in models]
        return _Brief(chosen, parent.content, rng.choices(models, weights)[0], messages)

    def _finish(self, name: str, program: int, brief: _Brief, reply: Reply, tx: Transaction) -> str:
        """Counts the tokens, and stores the candidate or says what is wrong with the reply."""
        now = self._now().now
        experiment = experiments.load(tx, name, now)
        tx.run(
            """UPDATE experiments SET input_tokens = input_tokens + ?,
            output_tokens = output_tokens + ? WHERE id = ?""",
            reply.input_tokens, reply.output_tokens, experiment.id,
        )  # fmt: skip
        try:
            content = edits.apply(brief.content, reply.text)
        except edits.EditError as error:
            return str(error)
        if not births.claim(tx, experiment.id, content):
            return "That program has been tried already. Try something else."
        child = catalog.by_id(tx, program)
        child.state = ProgramState.EVALUATING
        child.content.CopyFrom(content)
        child.parent_programs[:] = births.names_of(tx, [brief.parent])
        catalog.put(tx, experiment.id, child)
        tx.run("UPDATE births SET parent = ? WHERE program = ?", brief.parent, program)
        tx.run("UPDATE locks SET expiry = 0 WHERE program = ?", program)
        return ""


def _failures(tx: Transaction, experiment: Experiment, parent: int) -> list[int]:
    """Returns recent failures, this parent's own children first."""
    rows = tx.rows(
        """SELECT program FROM (
          SELECT * FROM births WHERE experiment = ? ORDER BY program DESC LIMIT ?
        ) JOIN programs ON id = program WHERE failed
        ORDER BY parent = ? DESC, program DESC LIMIT ?""",
        experiment.id, _RECENT, parent, _FAILURES,
    )  # fmt: skip
    return [row["program"] for row in rows]
