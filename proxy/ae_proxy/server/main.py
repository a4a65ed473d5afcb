"""The `ae-proxy` command."""

import asyncio
import dataclasses
import gc
import importlib.util
import logging
import os
import signal
import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal

import typer

from ae_grpc import __version__
from ae_grpc.api import generation
from ae_grpc.api.signals import on_signals
from ae_grpc.errors import Error
from ae_proxy.base.settings import MAX_LEASE, Settings
from ae_proxy.server.listening import Transport
from ae_proxy.server.serving import Options, serve
from ae_proxy.telemetry import logs

_log = logging.getLogger("ae_proxy")

_RELOAD_SIGNALS = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []  # Windows has none.

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"auto_envvar_prefix": "AE_PROXY"},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ae-proxy {__version__}")
        raise typer.Exit


@app.command()
def command(
    state: Annotated[
        Path, typer.Option(help="The folder for the cache, the outbox and the token.")
    ],
    upstream: Annotated[
        str, typer.Option(help="`local`, `google`, or the URL of a server with Google's REST API.")
    ] = "local",
    listen: Annotated[
        str, typer.Option(help="HOST:PORT or unix:PATH, for gRPC.")
    ] = "127.0.0.1:50051",
    http: Annotated[
        str, typer.Option(help="HOST:PORT, for Google's REST API, health and metrics.")
    ] = "",
    tls_cert: Annotated[
        Path | None,
        typer.Option(help="The certificate chain, as PEM.", exists=True, dir_okay=False),
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(help="The certificate's key, as PEM.", exists=True, dir_okay=False),
    ] = None,
    plaintext: Annotated[
        bool, typer.Option("--plaintext", help="Serve the network without TLS, behind a mesh.")
    ] = False,
    oidc_config: Annotated[
        Path | None,
        typer.Option(help="An OIDC issuer and its grants, as TOML.", exists=True, dir_okay=False),
    ] = None,
    allow_project: Annotated[
        list[str] | None, typer.Option(help="Serve only this project. Can be repeated.")
    ] = None,
    cache_mb: Annotated[
        int, typer.Option(help="How much source code to cache.", min=0)
    ] = Settings.cache_bytes >> 20,
    retention_days: Annotated[
        float, typer.Option(help="How long to keep a finished experiment. 0 is for ever.", min=0)
    ] = 0,
    lease_seconds: Annotated[
        float,
        typer.Option(help="How long a lease lasts unless a worker asks.", min=1, max=MAX_LEASE),
    ] = Settings.lease,
    submit_concurrency: Annotated[
        int, typer.Option(help="Submissions in flight for one experiment.", min=1, max=30)
    ] = Settings.submit_concurrency,
    upstream_timeout: Annotated[
        float, typer.Option(help="Seconds to wait for one call upstream.", min=0.1)
    ] = Options.upstream_timeout,
    stall_after: Annotated[
        float, typer.Option(help="Seconds without a candidate before workers are told.", min=0)
    ] = Settings.stall_after,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(help="At debug, every call is logged.", case_sensitive=False),
    ] = "info",
    model_url: Annotated[str, typer.Option(help=generation.MODEL_URL_HELP)] = "",
    model: Annotated[str, typer.Option(help=generation.MODEL_HELP)] = "",
    models_file: Annotated[str, typer.Option(help=generation.MODELS_HELP, metavar="FILE")] = "",
    random_seed: Annotated[int | None, typer.Option(help=generation.SEED_HELP)] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            help="Print the version.",
            callback=_print_version,
            is_eager=True,
            allow_from_autoenv=False,
        ),
    ] = False,
    private: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """Serve AlphaEvolve over gRPC, from Google or from the local engine.

    The admin's token is AE_PROXY_TOKEN or, if that is unset, the one in STATE/token.
    """
    logs.configure(log_level)
    os.umask(0o077)
    for number in _RELOAD_SIGNALS:  # Until it serves, there is nothing to reload.
        signal.signal(number, signal.SIG_IGN)
    options = Options(
        state=state,
        upstream=upstream,
        listen=listen,
        http=http,
        token=os.environ.get("AE_PROXY_TOKEN", ""),
        oidc_config=oidc_config,
        transport=Transport(tls_cert, tls_key, plaintext),
        settings=Settings(
            submit_concurrency=submit_concurrency,
            lease=lease_seconds,
            cache_bytes=cache_mb << 20,
            retention=retention_days * 24 * 3600,
            allowed_projects=frozenset(allow_project or ()),
            stall_after=stall_after,
        ),
        upstream_timeout=upstream_timeout,
        private_identity=private,
        watch_credentials=not private,
    )
    try:
        if upstream == "local" or model_url or model or models_file:
            chosen = generation.Generation.choose(model_url, model, random_seed, models_file)
            options = dataclasses.replace(options, generation=chosen)
        _event_loop().run(_run(options))
    except (Error, OSError) as error:
        sys.exit(f"ae-proxy: {error}")


def _event_loop() -> ModuleType:
    """uvloop is faster, but there is none for Windows."""
    return importlib.import_module("uvloop") if importlib.util.find_spec("uvloop") else asyncio


async def _run(options: Options) -> None:
    async with serve(options) as server:
        on_signals(server.lifetime.stop, signal.SIGINT, signal.SIGTERM)
        on_signals(server.reload, *_RELOAD_SIGNALS)
        gc.freeze()  # Or each full collection would walk all that was imported.
        where = {"grpc": server.address, "http": server.http_address, "upstream": options.upstream}
        _log.info("Listening", extra=where)
        await server.lifetime.stopping.wait()
        _log.info("Draining")


def main() -> None:
    gc.set_threshold(50_000)  # Nearly all that a call makes is freed without it.
    app(prog_name="ae-proxy")
