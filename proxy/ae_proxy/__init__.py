"""The gRPC proxy for AlphaEvolve, and the local engine."""
