"""The bundled task."""

from pathlib import Path

CIRCLES = Path(__file__).parent / "circles"
