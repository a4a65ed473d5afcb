"""Finding things by the names that people use, and showing them in JSON."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels
from ae_grpc.api.nicknames import nickname as nickname
from ae_grpc.api.scores import measured_scores
from ae_grpc.api.text import printable, shortened
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import ApiError, Error, NotFoundError
from ae_grpc.names import ANY, ExperimentName, ProgramName, SessionName, id_of

_Name = TypeVar("_Name", bound=str)


async def list_experiments(
    client: AsyncClient,
    *,
    owner: str = "",
    labels: Labels | None = None,
    page_size: int = 0,
    allow_stale: bool = False,
    notify: Notify = lambda _: None,
) -> list[pb.AlphaEvolveExperiment]:
    """Returns, newest first, those of the client's engine or else all that the proxy knows.

    `notify` hears of sessions that cannot be read.
    """
    stored = functools.partial(known_experiments, client, owner, labels)
    if client.engine:
        unreachable: list[str] = []
        everywhere = SessionName.under(client.engine, ANY)
        try:
            listed = client.list_experiments(
                everywhere,
                owner=owner,
                labels=labels,
                page_size=page_size,
                on_unreachable=unreachable.append,
            )
            found = [each async for each in listed]
        except Error:
            if not allow_stale:
                raise
            return await stored()
        if unreachable:
            notify(await _unreachable_notice(client, unreachable))
            if allow_stale:
                known = await stored()
                found += [each for each in known if SessionName.within(each.name) in unreachable]
        return _newest_first(found)
    return [await client.get_experiment(each.name, allow_stale=True) for each in await stored()]


async def _unreachable_notice(client: AsyncClient, sessions: list[str]) -> str:
    which = "session" if len(sessions) == 1 else f"{len(sessions)} sessions"
    ids = shortened(", ".join(map(id_of, sessions)), 200)
    notice = f"The list may be incomplete: the {which} {ids} could not be read."
    try:
        await anext(client.list_experiments(sessions[0]), None)
    except ApiError as error:  # Only a list of that one session says why.
        return f"{notice} {error.message}"
    return notice


async def find_experiment(client: AsyncClient, wanted: str) -> ExperimentName:
    """Takes a nickname, an ID, a full name, or "" for the newest that the proxy knows.

    Only those of the client's engine count. Upstream is asked only if the proxy has no match.
    """
    if "/" in wanted:
        return ExperimentName(wanted)
    for ask in (known_experiments, list_experiments) if client.engine else (known_experiments,):
        names = [ExperimentName(each.name) for each in await ask(client)]
        if found := _only(wanted, names) if wanted else next(iter(names), None):
            return found
    problem = f"There is no experiment {wanted!r}." if wanted else "There are no experiments."
    raise Error(problem, remedy="See `ae experiment list`.")


def task_key(client: AsyncClient, folder: Path) -> str:
    """Returns what ties a launch to the folder that it came from, within the client's engine."""
    return hashlib.sha256(ascii((str(folder.resolve()), client.engine)).encode()).hexdigest()


def next_request_id(key: str, last: pb.Launch) -> str:
    """Returns the ID for a task's next launch, on which all commands and all proxies agree."""
    return hashlib.sha256(ascii((key, last.request_id)).encode()).hexdigest()


async def last_launch(client: AsyncClient, key: str) -> pb.Launch:
    """Returns a task's latest launch, or an empty one.

    It starts from the latest that the proxy knows, and follows any that other proxies made since.
    """
    last = pb.Launch()
    with contextlib.suppress(NotFoundError):
        last = await client.find_launch(key)
    with contextlib.suppress(NotFoundError):
        while True:
            last = await client.find_launch(request_id=next_request_id(key, last))
    return last


async def find_run(client: AsyncClient, wanted: str, folder: Path) -> ExperimentName:
    """Like `find_experiment`, but "" is the newest that was launched from this folder."""
    if wanted:
        return await find_experiment(client, wanted)
    if name := (await last_launch(client, task_key(client, folder))).experiment:
        return ExperimentName(name)
    raise Error(
        f"No run was launched from the folder {str(folder)!r}.",
        remedy="Give the task's folder with --task-dir, or name one from `ae experiment list`.",
    )


async def find_summary(
    client: AsyncClient, wanted: str, *, allow_stale: bool = False
) -> pb.ExperimentSummary:
    return await client.get_summary(await find_experiment(client, wanted), allow_stale=allow_stale)


async def find_program(client: AsyncClient, wanted: str, experiment: str = "") -> ProgramName:
    """Takes a nickname, an ID or a full name. Without `experiment`, newer ones come first."""
    if "/" in wanted:
        return ProgramName(wanted)
    if experiment:
        places: list[str] = [await find_experiment(client, experiment)]
    else:
        places = [
            each.name for each in await known_experiments(client) or await list_experiments(client)
        ]
    trouble = None
    for place in places:
        try:
            if found := await _program_in(client, place, wanted):
                return ProgramName(found)
        except NotFoundError:
            pass
        except ApiError as error:  # Another experiment may have it stored.
            trouble = error
    raise trouble or Error(f"There is no program {wanted!r}.", remedy="See `ae program list`.")


async def _program_in(client: AsyncClient, experiment: str, wanted: str) -> str | None:
    if wanted.isascii() and wanted.isdecimal():  # This needs no list from upstream.
        name = ProgramName.under(experiment, wanted)
        return (await client.get_program(name, allow_stale=True)).name
    if not wanted:
        return None
    programs = client.list_programs(
        experiment, nickname=wanted, omit_content=True, allow_stale=True
    )
    return _only(wanted, [each.name async for each in programs])


async def known_experiments(
    client: AsyncClient, owner: str = "", labels: Labels | None = None
) -> list[pb.AlphaEvolveExperiment]:
    """Returns those that the proxy has seen, newest first. Upstream is not asked."""
    found = client.list_known_experiments(client.engine, owner=owner, labels=labels, page_size=1000)
    return _newest_first([each async for each in found])


def _newest_first(found: Iterable[pb.AlphaEvolveExperiment]) -> list[pb.AlphaEvolveExperiment]:
    return sorted(found, key=lambda each: each.create_time.ToMicroseconds(), reverse=True)


def _only(wanted: str, names: list[_Name]) -> _Name | None:
    matches = [name for name in names if id_of(name) == wanted]
    if not matches and "-" in (slug := wanted.lower()):
        matches = [n for n in names if slug in (nick := nickname(n), nick.partition("-")[2])]
    if len(matches) > 1:
        listed = "".join(f"\n{name}" for name in matches)
        raise Error(f"{wanted!r} fits several:{listed}", remedy="Give the ID or the full name.")
    return next(iter(matches), None)


async def undelivered(client: AsyncClient, programs: Sequence[str]) -> list[pb.Submission]:
    """Returns the results for these program IDs or names, or with none, all rejected results."""
    found = [each async for each in client.list_submissions(state=pb.Submission.STATE_REJECTED)]
    if not programs:
        return found
    found += [each async for each in client.list_submissions(state=pb.Submission.STATE_PENDING)]
    chosen = []
    for wanted in programs:
        matches = [each for each in found if wanted in (each.program, ProgramName(each.program).id)]
        if not matches:
            raise Error(
                f"No result for {wanted!r} is pending or rejected.", remedy="See `ae proxy status`."
            )
        chosen += matches
    return chosen


def submission_as_json(submission: pb.Submission) -> dict[str, Any]:
    """Spells the error out, since its details may be of types that JSON cannot show."""
    plain = pb.Submission()
    plain.CopyFrom(submission)
    plain.ClearField("error")
    document = json_format.MessageToDict(plain)
    if submission.HasField("error"):
        document["error"] = ApiError.from_status(submission.error).as_json()
    return document


def as_json(message: Message) -> dict[str, Any]:
    document = json_format.MessageToDict(message)
    if isinstance(message, pb.AlphaEvolveExperiment | pb.AlphaEvolveProgram):
        document["nickname"] = nickname(message.name)
    return document


def program_as_json(program: pb.AlphaEvolveProgram, scoring: pb.Scoring) -> dict[str, Any]:
    return as_json(program) | {"measuredScores": measured_scores(program, scoring)}


def ancestor_row(ancestor: pb.MeasuredProgram) -> list[str]:
    """Returns its run, its nickname and its scores, for people."""
    name = ancestor.program.name
    scores = ", ".join(f"{each.metric} {each.value}" for each in ancestor.measurements)
    return [nickname(ExperimentName.within(name)), nickname(name), printable(scores)]
