"""`python -m ae_grpc.client` is the `ae` command, and with no arguments runs the demo."""

import sys

from ae_grpc.cli.app import main

main(sys.argv[1:] or ["demo"])
