"""Putting the page together as one document that loads nothing else."""

import importlib.resources
import json
import string


def render(saved: object = None) -> str:
    """With `saved`, the page shows that. Without, it asks the server that it came from."""
    ours = importlib.resources.files(__package__)
    plotly = importlib.resources.files("plotly") / "package_data/plotly.min.js"
    scripts = [plotly, *(ours / f"{name}.js" for name in ("history", "charts", "program", "page"))]
    return string.Template((ours / "page.html").read_text("utf-8")).substitute(
        style=(ours / "page.css").read_text("utf-8"),
        # With no `<`, no text can end the element that holds it.
        saved=json.dumps(saved, separators=(",", ":")).replace("<", "\\u003c"),
        scripts="".join(f"<script>{each.read_text('utf-8')}</script>" for each in scripts),
    )
