"""Deleting experiments and sessions: on request, and once they are past their retention."""

import contextlib
import logging
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, NotFoundError
from ae_grpc.names import SessionName
from ae_proxy.base.database import Database
from ae_proxy.base.settings import Clock, Settings
from ae_proxy.base.tasks import Tasks
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.store import deletions, experiments
from ae_proxy.store.experiments import Experiment
from ae_proxy.upstream.gateway import Gateway

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 60.0  # At deletions whose outcome is unknown.


@dataclass
class Deleting:
    """A deletion is noted before upstream is asked, so that no crash leaves the proxy's copy."""

    _db: Database
    _upstream: Gateway
    _experiments: ExperimentCache
    _tasks: Tasks
    _settings: Settings
    _clock: Clock

    async def delete(self, name: str) -> Empty:
        """Deletes an experiment, or a session with its experiments, upstream and here."""
        await self._tasks.share(("delete", name), lambda: self._delete(name))
        return Empty()

    async def settle(self) -> float:
        """One pass over those that a crash or an outage cut short. None is asked for again."""
        for name in deletions.unfinished(self._db.read):
            with contextlib.suppress(ApiError):
                async with self._tasks.lock(("delete", name)):
                    with contextlib.suppress(NotFoundError):
                        await self._require(name)
                    await self._db.run(deletions.end, name)
        return _SECONDS_BETWEEN_LOOKS

    async def expire(self) -> float:
        """One pass of retention."""
        for each in experiments.unchanged_since(self._db.read, self._cutoff()):
            try:
                async with self._tasks.lock(("steer", each.id)):  # A resume takes it too.
                    await self._expire(each)
            except ApiError as error:
                _log.warning("Retention must wait: %s", error, extra={"resource": each.name})
        return self._settings.retention_interval

    async def _delete(self, name: str) -> None:
        async with self._tasks.lock(("delete", name)):
            await self._require(name)  # So that a 404 below can only mean that it has worked.
            await self._db.run(deletions.begin, name)
            with contextlib.suppress(NotFoundError):
                await self._upstream.retry(_request_to_delete(name), Empty)
            await self._experiments.forget(name)
            await self._db.run(deletions.end, name)

    async def _require(self, name: str) -> None:
        """If upstream does not have it, drops the proxy's copy and raises `NotFoundError`."""
        try:
            if _is_session(name):
                await self._upstream.retry(pb.GetSessionRequest(name=name), pb.Session)
            else:
                await self._experiments.get(name, max_age=0)
        except NotFoundError:
            await self._experiments.forget(name)
            raise

    async def _expire(self, experiment: Experiment) -> None:
        with contextlib.suppress(NotFoundError):  # It may have ended, or been resumed, unseen.
            await self._experiments.get(experiment.name, max_age=0)
        if not experiments.has_expired(self._db.read, experiment.id, self._cutoff()):
            return
        if self._upstream.metered:  # What Google keeps is not for the proxy to decide.
            await self._experiments.drop_copy(experiment, self._cutoff())
        else:
            with contextlib.suppress(NotFoundError):
                await self.delete(experiment.name)
        _log.info("An experiment is past its retention", extra={"resource": experiment.name})

    def _cutoff(self) -> float:
        return self._clock() - self._settings.retention


def _is_session(name: str) -> bool:
    return SessionName.within(name) == name


def _request_to_delete(
    name: str,
) -> pb.DeleteSessionRequest | pb.DeleteAlphaEvolveExperimentAndProgramsRequest:
    if _is_session(name):
        return pb.DeleteSessionRequest(name=name)
    return pb.DeleteAlphaEvolveExperimentAndProgramsRequest(name=name)
