"""Lease, evaluate, record."""
