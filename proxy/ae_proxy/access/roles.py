"""The one table of who may make each call, over gRPC and REST alike.

A call that is missing from it is refused to everyone.
"""

import enum
from typing import NamedTuple

from ae_grpc.api.tokens import role_name
from ae_grpc.errors import PermissionDeniedError
from ae_grpc.v1alpha import ErrorReason, Role, Token


class Kind(enum.Enum):
    """What a call does, which decides how it is paced and whether it is audited."""

    READ = enum.auto()  # Gives way to other tokens' workers.
    LEASE = enum.auto()  # Asks for work.
    HOLD = enum.auto()  # Keeps or gives back work, so it is never refused for its rate.
    RESULT = enum.auto()  # Likewise, and it is audited in the commit that stores it.
    CHANGE = enum.auto()  # Is audited before it is made, and with its outcome.
    STOP = enum.auto()  # Must work with a full disk, so only the log has it.


class Rule(NamedTuple):
    """One row of the table.

    Attributes:
        broad: A bound token may make the call without naming one of its experiments. The answer is
            then filtered, or what the call makes gets the token's labels.
    """

    roles: frozenset[int]
    kind: Kind
    broad: bool = False


_ADMINS = frozenset({Role.ROLE_ADMIN})
_OPERATORS = _ADMINS | {Role.ROLE_OPERATOR}
_VIEWERS = _OPERATORS | {Role.ROLE_VIEWER}
_WORKERS = _OPERATORS | {Role.ROLE_WORKER}
_EVERYONE = _VIEWERS | _WORKERS

METRICS = "Metrics"  # Not an RPC, but `/metrics`.

RULES = {
    "GetOwnToken": Rule(_EVERYONE, Kind.READ, broad=True),
    "GetProxyStatus": Rule(_EVERYONE, Kind.READ, broad=True),
    "GetAlphaEvolveExperiment": Rule(_EVERYONE, Kind.READ),
    "GetAlphaEvolveProgram": Rule(_EVERYONE, Kind.READ),  # For a worker, only the seed.
    "GetExperimentSummary": Rule(_EVERYONE, Kind.READ),
    "WatchExperiment": Rule(_EVERYONE, Kind.READ),
    # Workers.
    "AcquirePrograms": Rule(_WORKERS, Kind.LEASE),
    "LeasePrograms": Rule(_WORKERS, Kind.LEASE, broad=True),
    "RenewLease": Rule(_WORKERS, Kind.HOLD),
    "ReleaseLease": Rule(_WORKERS, Kind.HOLD),
    "RecordEvaluations": Rule(_WORKERS, Kind.RESULT),
    "SubmitProgramsEvaluations": Rule(_WORKERS, Kind.RESULT),
    # Viewers.
    "ChooseOrigin": Rule(_VIEWERS, Kind.READ),
    "CompareExperiments": Rule(_VIEWERS, Kind.READ, broad=True),
    "FindLaunch": Rule(_VIEWERS, Kind.READ, broad=True),
    "GetOperation": Rule(_VIEWERS, Kind.READ, broad=True),
    "GetOrigin": Rule(_VIEWERS, Kind.READ),
    "GetProgress": Rule(_VIEWERS, Kind.READ),
    "GetSession": Rule(_VIEWERS, Kind.READ),
    "ListAlphaEvolveExperiments": Rule(_VIEWERS, Kind.READ, broad=True),
    "ListAlphaEvolvePrograms": Rule(_VIEWERS, Kind.READ),
    "ListAncestors": Rule(_VIEWERS, Kind.READ),
    "ListAttempts": Rule(_VIEWERS, Kind.READ),
    "ListBestPrograms": Rule(_VIEWERS, Kind.READ),
    "ListEngines": Rule(_VIEWERS, Kind.READ, broad=True),
    "ListKnownExperiments": Rule(_VIEWERS, Kind.READ, broad=True),
    "ListLeases": Rule(_VIEWERS, Kind.READ, broad=True),
    "ListOperations": Rule(_VIEWERS, Kind.READ, broad=True),
    "ListParetoFront": Rule(_VIEWERS, Kind.READ),
    "ListSessions": Rule(_VIEWERS, Kind.READ),
    "ListSubmissions": Rule(_VIEWERS, Kind.READ, broad=True),
    "SearchPrograms": Rule(_VIEWERS, Kind.READ),
    "SummarizeAttempts": Rule(_VIEWERS, Kind.READ),
    "SummarizeFailures": Rule(_VIEWERS, Kind.READ),
    "WaitOperation": Rule(_VIEWERS, Kind.READ, broad=True),
    METRICS: Rule(_VIEWERS, Kind.READ),
    # Operators.
    "BeginLaunch": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "CancelOperation": Rule(_OPERATORS, Kind.CHANGE),
    "CreateAlphaEvolveExperiment": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "CreateAlphaEvolveProgram": Rule(_OPERATORS, Kind.CHANGE),
    "CreateSession": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "DeleteAlphaEvolveExperimentAndPrograms": Rule(_OPERATORS, Kind.CHANGE),
    "DeleteOperation": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "DeleteSession": Rule(_OPERATORS, Kind.CHANGE),
    "EndWaits": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "LaunchExperiment": Rule(_OPERATORS, Kind.CHANGE, broad=True),
    "RecordVerification": Rule(_OPERATORS, Kind.CHANGE),
    "ResumeExperiment": Rule(_OPERATORS, Kind.CHANGE),
    "RetrySubmission": Rule(_OPERATORS, Kind.CHANGE),
    "SetBudget": Rule(_OPERATORS, Kind.CHANGE),
    "SetLabels": Rule(_OPERATORS, Kind.CHANGE),
    "StartExperiment": Rule(_OPERATORS, Kind.CHANGE),
    "StopExperiment": Rule(_OPERATORS, Kind.CHANGE),
    # Admins.
    "CreateToken": Rule(_ADMINS, Kind.CHANGE),
    "DownloadBackup": Rule(_ADMINS, Kind.CHANGE),  # It changes nothing, but must be audited.
    "ListAuditEntries": Rule(_ADMINS, Kind.READ),
    "ListTokens": Rule(_ADMINS, Kind.READ),
    "RevokeToken": Rule(_ADMINS, Kind.CHANGE),
    "RotateToken": Rule(_ADMINS, Kind.CHANGE),
    "StopProxy": Rule(_ADMINS, Kind.STOP),
    "UpdateToken": Rule(_ADMINS, Kind.CHANGE),
}


def rule_for(method: str, token: Token) -> Rule:
    """Raises unless the token's role allows the call."""
    rule = RULES.get(method)
    if not rule or token.role not in rule.roles:
        raise PermissionDeniedError(
            f"The token {token.id} has the role {role_name(token.role)}, "
            f"which does not allow {method}.",
            ErrorReason.ERROR_REASON_ROLE_TOO_LOW,
        )
    return rule
