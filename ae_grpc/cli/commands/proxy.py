"""`ae proxy`."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ae_grpc import v1alpha as pb
from ae_grpc.api.backup import back_up_stopped, restore, writing
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.cli.commands.token import audit, token
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.output import table, text
from ae_grpc.client.other_clients import write_credentials
from ae_grpc.client.private_proxy import PrivateProxy
from ae_grpc.errors import ApiError, Error
from ae_grpc.names import ExperimentName, ProgramName
from ae_grpc.results.lookup import as_json, nickname, submission_as_json, undelivered

proxy = typer.Typer(no_args_is_help=True)
proxy.add_typer(token, name="token")
proxy.command()(audit)

_Programs = Annotated[
    list[str] | None, typer.Argument(help="Program IDs or names. Default: every rejected result.")
]


@proxy.command()
@command
async def status(ae: Invocation) -> None:
    """Show the leases, and the results that are pending or rejected."""
    proxy = await ae.client.get_proxy_status()
    leases = [each async for each in ae.client.list_leases()]
    pending = [s async for s in ae.client.list_submissions(state=pb.Submission.STATE_PENDING)]
    rejected = [s async for s in ae.client.list_submissions(state=pb.Submission.STATE_REJECTED)]
    document = {
        "address": ae.client.endpoint.address,
        "proxy": as_json(proxy),
        "leases": [as_json(each) for each in leases],
        "pending": [submission_as_json(each) for each in pending],
        "rejected": [submission_as_json(each) for each in rejected],
    }
    ae.output.result(
        document,
        f"ae-proxy {proxy.version} at {ae.client.endpoint.address}, upstream {proxy.upstream}\n"
        f"State in {proxy.state_folder}, with {proxy.cached_source_bytes >> 20} MiB of source",
        *_credentials_section(proxy.credentials_problem),
        *_lease_section(leases),
        *_submission_section("Pending", pending),
        *_submission_section("Rejected", rejected),
    )


@proxy.command()
@command
async def retry(ae: Invocation, programs: _Programs = None) -> None:
    """Send rejected or waiting results upstream again, and end any wait that it asked for."""
    chosen = await undelivered(ae.client, programs or [])
    waiting = 0 if programs else await ae.client.end_waits()
    retried = [await ae.client.retry_submission(each.program) for each in chosen]
    ae.output.result(
        [submission_as_json(each) for each in retried],
        f"Results on their way again: {len(retried) + waiting}. "
        "`ae proxy status` shows any that fail.",
    )


@proxy.command()
@command
async def export(ae: Invocation, programs: _Programs = None) -> None:
    """Print rejected or waiting results as JSON, with their source code."""
    ae.output.json = True
    documents = []
    for each in await undelivered(ae.client, programs or []):
        program = await ae.client.get_program(each.program, allow_stale=True)
        documents.append(submission_as_json(each) | {"content": as_json(program.content)})
    ae.output.result(documents)


@proxy.command()
@command
def stop(ae: Invocation) -> None:
    """Stop the private proxy, once it has delivered what it can."""
    proxy = ae.target.proxy
    if not isinstance(proxy, PrivateProxy):
        raise Error(
            f"The proxy at {proxy.address} is not a private one.", remedy="Send it SIGTERM."
        )
    stopped = proxy.stop()
    said = "has stopped" if stopped else "was not running"
    ae.output.result({"stopped": stopped}, f"The private proxy {said}.")


@proxy.command()
@command
async def backup(
    ae: Invocation,
    file: Annotated[Path, typer.Argument(help="The file to write. It may be an earlier backup.")],
    state: Annotated[
        Path | None, typer.Option(help="The state folder of a proxy that is not running.")
    ] = None,
) -> None:
    """Write the proxy's state to one private file, while it goes on serving."""
    if state:
        back_up_stopped(StateFolder(state), file)
    else:
        with writing(file) as write:
            async for chunk in ae.client.download_backup():
                write(chunk.data)
    size = file.stat().st_size
    ae.output.result({"file": str(file), "bytes": size}, f"Wrote {size / 1e6:,.1f} MB to {file}.")


@proxy.command("restore")
@command
def restore_command(
    ae: Invocation,
    file: Annotated[Path, typer.Argument(help="A file from `ae proxy backup`.")],
    state: Annotated[Path, typer.Option(help="A folder that holds no state yet.")],
) -> None:
    """Make a state folder from a backup, for a proxy to start on."""
    restore(file, StateFolder(state))
    ae.output.result({"state": str(state)}, f"Restored {file} into {state}.")


@proxy.command()
@command
def credentials(
    ae: Invocation,
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    state: Annotated[
        Path | None, typer.Option(help="The proxy's state folder, unless AE_PROXY_TOKEN is set.")
    ] = None,
) -> None:
    """Write a file with which Google's own clients can call a proxy's REST API."""
    secret = StateFolder(state).read_token() if state else os.environ.get("AE_PROXY_TOKEN", "")
    if not secret.strip():
        raise Error("There is no token to write.", remedy="Set AE_PROXY_TOKEN, or give --state.")
    write_credentials(file, secret.strip())
    path = str(file.absolute())
    ae.output.result({"file": path}, f"export GOOGLE_APPLICATION_CREDENTIALS={shlex.quote(path)}")


def _whose(program: str) -> tuple[str, str]:
    return nickname(ExperimentName.within(program)), ProgramName(program).id


def _credentials_section(problem: str) -> Iterator[Text]:
    if problem:
        yield text(f"\n{problem} Results are kept until the credentials work.", "bold red")


def _lease_section(leases: list[pb.Lease]) -> Iterator[str | Text]:
    yield text(f"\nLeases: {len(leases)}", "bold")
    if leases:
        rows = (
            (
                *_whose(each.program),
                each.worker,
                f"{each.expire_time.ToDatetime():%H:%M:%S}",
                each.deaths,
            )
            for each in leases
        )
        yield table(("Experiment", "Program", "Worker", "Ends (UTC)", "Deaths"), rows)


def _submission_section(title: str, submissions: list[pb.Submission]) -> Iterator[str | Text]:
    yield text(f"\n{title} results: {len(submissions)}", "bold")
    if submissions:
        rows = (
            (*_whose(each.program), each.failed_attempts, ApiError.from_status(each.error))
            for each in submissions
        )
        yield table(("Experiment", "Program", "Failed attempts", "Reason"), rows)
