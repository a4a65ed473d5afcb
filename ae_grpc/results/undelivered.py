"""Results that the proxy has and upstream does not."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import ApiError, Error
from ae_grpc.names import ProgramName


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
