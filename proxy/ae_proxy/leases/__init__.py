"""Candidates between upstream and the workers."""
