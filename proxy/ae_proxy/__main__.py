"""`python -m ae_proxy` is the `ae-proxy` command."""

from ae_proxy.main import main

main()
