"""The local engine: an AlphaEvolve that needs no account."""
