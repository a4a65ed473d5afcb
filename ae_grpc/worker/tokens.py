"""Lease tokens, kept between the command that acquires a candidate and the one that submits it."""

import hashlib
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.errors import Error
from ae_grpc.state_folder import private_home, write_private


def keep(program: pb.AlphaEvolveProgram) -> None:
    _file(program.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(_file(program.name), program.lock_token)


def recall(program: str) -> str:
    if not _file(program).exists():
        raise Error("That program was not acquired here.", remedy="Give --lock-token.")
    return _file(program).read_text(encoding="utf-8").strip()


def forget(program: str) -> None:
    _file(program).unlink(missing_ok=True)


def _file(program: str) -> Path:
    return private_home() / "lease-tokens" / hashlib.sha256(program.encode()).hexdigest()
