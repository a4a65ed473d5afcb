"""Which workers seem to be at fault themselves, and setting those aside.

All of it is in memory: after a restart every worker starts anew, which costs at most a few tries.
"""

import contextlib
import difflib
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of, flaw_in, floats_of, main_metric
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.database import Transaction
from ae_proxy.outbox.intake import Objection
from ae_proxy.store import candidates, submissions
from ae_proxy.store.experiments import Experiment

_K = TypeVar("_K")
_V = TypeVar("_V")
_log = logging.getLogger(__name__)

_MAX_REMEMBERED = 20_000  # Workers, leases or candidates, far more than can be active at once.
_LONGEST_ASIDE = 300.0  # Seconds, and so how long a repair may go unnoticed.
# Seconds after its last call for which a worker counts as present. Callers of Google's API, who
# have no address here, are advised to poll every 15.
_PRESENT, _POLLING = 3.0, 30.0
_LEAST_STREAK = 3  # Failures in a row before a worker that has succeeded is doubted.
_CHANCE = 0.05  # They must also be less likely than this, at the rate at which the others fail.
_LIKENESS = 0.8  # From which a metric's name is taken for a misspelling.
# An evaluator may leave the main metric out to say that a candidate has failed. So unless it is
# misspelt, a candidate goes back only this often for that.
_MAX_RETURNS = 2


class Caller(NamedTuple):
    """A worker in one experiment. Names may be shared or empty, so its address counts too."""

    experiment: int
    name: str
    address: str

    @property
    def by_host(self) -> "Caller":
        """How a worker is known that connects anew for each call, as `grpcurl` does."""
        return self._replace(address=self.address.rpartition(":")[0])


@dataclass(eq=False)
class Record:
    """What is known of one worker. Times are on the monotonic clock.

    Attributes:
        streak: Failures since its last success.
        offences: How often it has been set aside since then.
        waiting: Its calls that wait for work now.
    """

    successes: int = 0
    failures: int = 0
    streak: int = 0
    offences: int = 0
    waiting: int = 0
    seen_at: float = -math.inf
    aside_until: float = -math.inf
    notice: str = ""

    @property
    def aside_for(self) -> float:
        return self.aside_until - time.monotonic()

    def leave(self) -> None:
        self.waiting -= 1
        self.seen_at = time.monotonic()


@dataclass
class _Lease:
    holder: Caller | None  # None if it was not given by LeasePrograms since the proxy started.
    judged: bool = False
    objection: Objection | None = None


@dataclass
class Roster:
    """`_first_aside` is also how long a worker may be between two calls and count as present."""

    _first_aside: float
    _records: OrderedDict[Caller, Record] = field(default_factory=OrderedDict)
    _leases: OrderedDict[str, _Lease] = field(default_factory=OrderedDict)  # By token.
    _returned_by: OrderedDict[str, list[Record]] = field(default_factory=OrderedDict)

    @contextlib.contextmanager
    def attending(self, caller: Caller) -> Iterator[Record]:
        """Counts a worker as present while it waits for work."""
        record = self.arrive(caller)
        try:
            yield record
        finally:
            record.leave()

    def arrive(self, caller: Caller) -> Record:
        """Like `attending`, until the record's `leave`."""
        record = self._record_of(caller)
        record.waiting += 1
        return record

    def present(self, experiment: int) -> set[str]:
        """Returns the names of the workers that wait for work, or have just called."""
        now = time.monotonic()
        return {
            caller.name
            for caller, record in self._records.items()
            if caller.experiment == experiment
            and (
                record.waiting or now - record.seen_at < (_PRESENT if caller.address else _POLLING)
            )
        }

    def note_lease(self, caller: Caller, token: str) -> None:
        _recall(self._leases, token, lambda: _Lease(caller))

    def judge(
        self,
        tx: Transaction,
        experiment: Experiment,
        program: str,
        token: str,
        evaluation: pb.AlphaEvolveProgramEvaluation,
        address: str,
    ) -> Objection | None:
        """Takes note of a result, and says if it should go back. A repeat gets the same answer."""
        lease = _recall(self._leases, token, lambda: _Lease(None))
        failed = bool(flaw_in(evaluation, experiment.scoring))
        if failed and submissions.by_name(tx, program):
            return None  # It is too late to give it to another.
        if lease.judged:
            return lease.objection if failed else None
        caller = lease.holder or Caller(experiment.id, "", address)
        if caller.address != address:
            self._records.pop(caller, None)  # Or it would hide the record that counts.
            caller = caller.by_host
        record = _recall(self._records, caller, Record)
        lease.judged, record.seen_at = True, time.monotonic()
        if not failed:
            record.successes += 1
            record.streak, record.offences, record.aside_until = 0, 0, -math.inf
            self._returned_by.pop(program, None)
            return None
        record.failures += 1
        record.streak += 1
        earlier = self._returned_by.get(program, [])
        objection = _missing_metric(record, evaluation, experiment.scoring, len(earlier))
        if not objection and lease.holder and self._is_odd_one_out(tx, experiment.id, record):
            objection = Objection(
                ErrorReason.ERROR_REASON_WORKER_FAILING,
                f"This worker's results fail ({record.streak} in a row) while other workers' "
                f"succeed. The latest: {flaw_in(evaluation, experiment.scoring)[:200]}.",
            )
        if objection:
            _recall(self._returned_by, program, list).append(record)
            lease.objection = self._set_aside(caller, record, objection)
        else:
            for other in self._returned_by.pop(program, []):
                if other is not record:  # It was right about this candidate.
                    other.aside_until, other.offences = -math.inf, max(0, other.offences - 1)
                    tx.announce(experiment.id)
        return lease.objection

    def _record_of(self, caller: Caller) -> Record:
        by_host = caller not in self._records and caller.by_host in self._records
        return _recall(self._records, caller.by_host if by_host else caller, Record)

    def _is_odd_one_out(self, tx: Transaction, experiment: int, record: Record) -> bool:
        """Whether it is in doubt, and a sound worker is present to take the candidate."""
        if record.successes and record.streak < _LEAST_STREAK:
            return False
        others = [
            each
            for caller, each in self._records.items()
            if caller.experiment == experiment and each.successes and each is not record
        ]
        failures = sum(each.failures - each.streak for each in others)
        rate = (failures + 1) / (failures + sum(each.successes for each in others) + 2)
        unlikely = max(_LEAST_STREAK, math.log(_CHANCE, rate))
        if record.successes and record.streak < unlikely:
            return False
        leases = filter(None, map(self._leases.get, candidates.tokens(tx, experiment)))
        busy = {self._record_of(each.holder) for each in leases if each.holder}
        lately = time.monotonic() - self._first_aside
        return any(
            each.streak < unlikely and (each.waiting or each in busy or each.seen_at > lately)
            for each in others
        )

    def _set_aside(self, caller: Caller, record: Record, objection: Objection) -> Objection:
        if record.aside_for <= 0:  # Results that were on their way together count once.
            seconds = min(self._first_aside * 2 ** min(record.offences, 20), _LONGEST_ASIDE)
            record.aside_until = time.monotonic() + seconds
            record.offences += 1
            _log.warning(
                "A worker is set aside: %s", objection.message, extra={"worker": caller.name}
            )
        record.notice = f"This worker is set aside. {objection.message}"
        return objection._replace(
            message=f"{objection.message} The candidate has gone back unscored. This worker gets "
            f"another try within {math.ceil(record.aside_for)} s, or when it is restarted."
        )


def _missing_metric(
    record: Record, evaluation: pb.AlphaEvolveProgramEvaluation, scoring: pb.Scoring, returns: int
) -> Objection | None:
    """Is for a failure. One that has real scores can only lack the main metric."""
    if failure_of(evaluation):
        return None
    main, sent = main_metric(scoring), floats_of(evaluation).keys()
    unknown = {name.lower(): name for name in sent - {each.name for each in scoring.metrics}}
    alike = difflib.get_close_matches(main.lower(), unknown, 1, _LIKENESS)
    if alike and (not record.successes or returns < _MAX_RETURNS):
        mistake = f"This worker sends {unknown[alike[0]][:100]!r}, but the main metric is {main!r}."
    elif not record.successes and record.streak >= _LEAST_STREAK and returns < _MAX_RETURNS:
        names = ", ".join(repr(name[:100]) for name in list(sent)[:5])
        mistake = f"This worker has never sent the main metric, {main!r}. It sends {names}."
    else:
        return None
    return Objection(ErrorReason.ERROR_REASON_MAIN_METRIC_MISSING, mistake)


def _recall(known: OrderedDict[_K, _V], key: _K, new: Callable[[], _V]) -> _V:
    """Returns an entry, new if need be, and forgets the one that has gone unused for longest."""
    if key not in known:
        known[key] = new()
        if len(known) > _MAX_REMEMBERED:
            known.popitem(last=False)
    known.move_to_end(key)
    return known[key]
