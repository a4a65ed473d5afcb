"""Labels: the rules for them, their form on a command line, and selecting by them."""

import re
from collections.abc import Iterable, Mapping

from ae_grpc.errors import InvalidArgumentError

Labels = Mapping[str, str]

_MAX_LABELS = 64
_KEY = re.compile(r"[a-z][a-z0-9_-]{0,62}")
_VALUE = re.compile(r"[a-z0-9_.-]{0,63}")


def check_labels(labels: Labels) -> None:
    if len(labels) > _MAX_LABELS:
        raise InvalidArgumentError(f"There may be {_MAX_LABELS} labels; got {len(labels)}.")
    for key, value in labels.items():
        if not (_KEY.fullmatch(key) and _VALUE.fullmatch(value)):
            raise InvalidArgumentError(
                f"{f'{key}={value}'[:200]!r} is not a valid label. Each side is up to 63 "
                "lower-case letters, digits, - and _. A key begins with a letter, and a value may "
                "hold dots."
            )


def parse_labels(texts: Iterable[str] | None) -> dict[str, str]:
    """Reads labels that are written as KEY=VALUE."""
    labels: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = map(str.strip, text.partition("="))
        if not equals:
            raise InvalidArgumentError(f"A label is written KEY=VALUE; got {text[:200]!r}.")
        if labels.setdefault(key, value) != value:
            raise InvalidArgumentError(f"The label {key[:200]!r} is given two values.")
    check_labels(labels)
    return labels


def spell_labels(labels: Labels) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(labels.items()))


def has_labels(labels: Labels, wanted: Labels) -> bool:
    return all(labels.get(key) == value for key, value in wanted.items())
