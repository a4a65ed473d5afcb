"""The proxy's policies and limits. Times are in seconds."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ae_grpc.api.network import Backoff

Clock = Callable[[], float]  # Seconds since 1970.

MAX_BATCH = 1000
MAX_RESULT_BYTES = 1 << 20
MAX_LABEL_LENGTH = 128  # Of a request ID or a worker's name.
MAX_LEASE = 24 * 3600.0
MAX_WAIT = 600.0
ACQUIRE_LEASE = 1800.0  # For callers of Google's API, who never renew.
MAX_DEATHS = 3  # Leases on one candidate that may run out before it gets a penalty.


@dataclass(frozen=True)
class Settings:
    """What an operator or a test may want to change."""

    # Submissions in flight for one experiment. Google has not said that it takes more than one.
    submit_concurrency: int = 1

    # A lease, unless its worker asks. Too low, and a busy worker passes for dead; too high, and a
    # dead one blocks a slot.
    lease: float = 30.0

    # How long a worker that seems at fault first gets no work. It doubles each time, to a limit.
    # Too low, and it takes back what another should check; too high, and a sound one stands idle.
    set_aside: float = 5.0

    # Source code to keep. Too low, and reads of old programs go upstream again.
    cache_bytes: int = 2 << 30

    # How often that limit is enforced, which bounds how far it is overshot.
    eviction_interval: float = 5.0

    # How late the counters of tokens and cost may be. Each busy experiment is read this often.
    spending_interval: float = 30.0

    # How long a finished experiment is kept, or 0 for ever.
    retention: float = 0.0

    # How often that is enforced. Each time, every experiment that old costs a read upstream.
    retention_interval: float = 3600.0

    # The projects that callers may name, by ID or number; empty for any.
    allowed_projects: frozenset[str] = frozenset()

    # Calls that may wait at once. Each holds some tens of kilobytes.
    max_waiters: int = 10_000

    # How old an experiment's state and stats may be. Lower costs calls, higher shows stale data.
    freshness: float = 2.0

    # How long workers starve before they are told. Gaps of two minutes are normal on Google.
    stall_after: float = 300.0

    # How long a state may take to change after upstream calls its own operation done. Too low, and
    # a resume that worked is reported as having changed nothing.
    operation_grace: float = 30.0

    # How long a stopping proxy goes on delivering. Keep it below the supervisor's own patience.
    drain: float = 20.0

    # Between attempts at a call upstream. Its ceiling is the delay in noticing an outage's end.
    backoff: Backoff = field(default=Backoff(first=0.1, longest=15.0))

    # Attempts at a call that a caller is waiting for. Results are retried without limit.
    attempts: int = 6
