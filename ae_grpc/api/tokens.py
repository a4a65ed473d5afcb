"""Named tokens: the rules for one, and its words for people."""

import re

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import check_budget, spell_cost
from ae_grpc.api.labels import check_labels, spell_labels
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import EngineName, ExperimentName, id_of

ADMIN = "admin"  # The ID of the proxy's own token.
PROXY = "proxy"  # In the audit log, the caller of what the proxy does by itself.
# The fields of a token that say what it may do.
RIGHTS = frozenset(
    {
        "role",
        "projects",
        "experiments",
        "labels",
        "expire_time",
        "calls_per_second",
        "budget",
        "prices",
    }
)

_ID = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")
_MAX_BINDINGS = 1000


def role_name(role: pb.Role.ValueType) -> str:
    return pb.Role.Name(role).removeprefix("ROLE_").lower()


ROLES = {role_name(each): each for each in pb.Role.values() if each}


def is_bound(token: pb.Token) -> bool:
    return bool(token.projects or token.experiments or token.labels)


def check_id(token_id: str) -> None:
    if token_id in (ADMIN, PROXY):
        raise InvalidArgumentError(f"The name {token_id} is the proxy's own. Choose another.")
    if not _ID.fullmatch(token_id):
        raise InvalidArgumentError(
            f"{token_id[:200]!r} is not a valid name for a token. It is 1 to 63 lower-case "
            "letters, digits and the marks - _ ."
        )


def check_rights(token: pb.Token) -> None:
    """Checks all that a caller may set but the ID."""
    if token.role not in ROLES.values():
        raise InvalidArgumentError(f"A token needs one of the roles {', '.join(ROLES)}.")
    if token.role == pb.Role.ROLE_ADMIN and (is_bound(token) or token.budget.ByteSize()):
        raise InvalidArgumentError(
            "An admin can change any token, so it cannot be bound or have a budget.",
            remedy="Give it the role operator.",
        )
    if len(token.projects) + len(token.experiments) > _MAX_BINDINGS:
        raise InvalidArgumentError(f"A token may name {_MAX_BINDINGS} projects and experiments.")
    for project in token.projects:
        EngineName.of(project)
    for experiment in token.experiments:
        ExperimentName(experiment)
    check_labels(token.labels)
    if not (token.calls_per_second == 0 or 0.01 <= token.calls_per_second <= 1e6):
        raise InvalidArgumentError("The rate must be from 0.01 to a million calls a second.")
    if not 0 <= token.expire_time.seconds < 1 << 37:
        raise InvalidArgumentError("expire_time is not a time from 1970 to the year 6000.")
    if token.budget.candidates < 0:
        raise InvalidArgumentError("The budget's candidates must not be negative.")
    amounts = token.budget
    check_budget(pb.Budget(max_tokens=amounts.tokens, max_cost=amounts.cost, prices=token.prices))


def spell_bindings(token: pb.Token) -> str:
    parts = {
        "projects": ", ".join(token.projects),
        "experiments": ", ".join(map(id_of, token.experiments)),
        "labels": spell_labels(token.labels),
    }
    return "; ".join(f"{kind} {said}" for kind, said in parts.items() if said)


def spell_amount(field: str, amount: float) -> str:
    """`field` is one of a `Usage`."""
    return f"a cost of {spell_cost(amount)}" if field == "cost" else f"{amount:,.0f} {field}"


def spell_usage(usage: pb.Usage) -> str:
    return ", ".join(spell_amount(field.name, amount) for field, amount in usage.ListFields())
