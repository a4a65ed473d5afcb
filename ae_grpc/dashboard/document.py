"""The page as one HTML document, which may run and load nothing but itself."""

import base64
import hashlib
import importlib.resources
import json
import re
import string

_STATIC = importlib.resources.files(__package__) / "static"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)
_START = re.compile(rb"<!doctype html>\r?\n.*?<title>ae-grpc</title>\r?\n<style>", re.DOTALL)


def live_page() -> str:
    return _render("live.js", "'self'", None, "")


def report_page(saved: object, notes: str) -> str:
    """`notes` is HTML, which the caller vouches for."""
    return _render("saved.js", "'none'", saved, notes)


def is_report(start: bytes) -> bool:
    """Whether a file that starts with these 2,000 bytes is a report, of any version."""
    return bool(_START.match(start))


def _render(entry: str, connections: str, saved: object, notes: str) -> str:
    style = _read("page.css")
    script = "const modules = {};\n" + "".join(_linked(entry, {}).values())
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        f"connect-src {connections}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"  # So the browser refuses to make markup of any text.
    )
    return string.Template(_read("page.html")).substitute(
        policy=policy,
        style=style,
        script=script,
        notes=notes,
        # With no `<`, no text can end the element that holds it.
        saved=json.dumps(saved, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _linked(name: str, done: dict[str, str]) -> dict[str, str]:
    """Adds a module to `done` after those that it imports, each in a scope of its own.

    A file cannot import from itself. The modules use only named imports and exported declarations.
    """
    if name not in done:
        source = _read(name)
        for _, needed in _IMPORT.findall(source):
            _linked(needed, done)
        exported = ", ".join(each for _, each in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        done[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exported} }};\n}})();\n'
    return done


def _read(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
