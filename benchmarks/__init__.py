"""Measurements. Each module runs with `python -m`, from the repository's root."""
