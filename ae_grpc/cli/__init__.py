"""The `ae` command. Each file holds one group of commands, and no logic of its own."""

from ae_grpc.cli.app import main

__all__ = ["main"]
