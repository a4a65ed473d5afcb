"""Giving an experiment its owner and its labels, and selecting experiments by them."""

from collections.abc import Iterable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels, check_labels, has_labels
from ae_proxy.access.callers import own_token
from ae_proxy.access.scope import Scope, check_may_create, out_of_scope
from ae_proxy.access.tokens import Tokens
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.tasks import Tasks
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.experiments.resources import Resources
from ae_proxy.store import experiments, owners


@dataclass
class Ownership:
    _db: Database
    _experiments: ExperimentCache
    _resources: Resources
    _scope: Scope
    _tokens: Tokens
    _tasks: Tasks

    async def create(
        self, session: str, config: pb.AlphaEvolveExperimentConfig
    ) -> pb.AlphaEvolveExperiment:
        """Creates an experiment that is the caller's, even if the caller leaves meanwhile."""
        check_may_create()
        for neighbour in experiments.under(self._db.read, session):
            self._scope.admit(neighbour.name)

        async def create() -> pb.AlphaEvolveExperiment:
            created = await self._resources.create_experiment(session, config)
            await self.claim(created.name)
            return self._experiments.annotated(created)

        return await self._tasks.share(object(), create)

    async def claim(self, name: str) -> None:
        """Makes one whose owner is missing or revoked the caller's, so that a budget pays."""
        experiment, token = await self._experiments.find(name), own_token()

        def change(tx: Transaction) -> None:
            owners.claim(tx, experiment.id, token.id, experiment.owner)
            owners.change_labels(tx, experiment.id, token.labels)

        if experiment.owner not in self._tokens.by_id():
            await self._db.write(change)

    async def set_labels(self, request: pb.SetLabelsRequest) -> pb.AlphaEvolveExperiment:
        if own_token().labels.keys() & (removed := set(request.remove)):
            raise out_of_scope("experiments without its labels")
        experiment = await self._experiments.get(request.name, allow_stale=True)
        self._scope.labels_for(request.labels, experiment.labels)
        await self._db.run(owners.change_labels, experiment.id, request.labels, removed)
        return experiments.by_id(self._db.read, experiment.id).describe()

    def select(
        self, listed: Iterable[pb.AlphaEvolveExperiment], owner: str, labels: Labels
    ) -> list[pb.AlphaEvolveExperiment]:
        """Returns those that the caller may see, and has asked for."""
        check_labels(labels)
        return [
            each
            for each in listed
            if owner in ("", each.owner)
            and has_labels(each.labels, labels)
            and self._scope.sees(each.name)
        ]
