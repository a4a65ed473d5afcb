"""What changed between two programs."""

import difflib
import re
from collections.abc import Iterator, Mapping

from ae_grpc import v1alpha as pb


def texts_of(content: pb.AlphaEvolveProgramContent) -> dict[str, str]:
    return {file.path: file.content for file in content.files}


def lines_of(text: str) -> list[str]:
    """Splits as git does, at line feeds alone, and keeps them."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def unified_diff(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Pairs files by path, and returns a patch that `git apply` takes."""
    return "".join(
        line
        for path in {**old, **new}
        if old.get(path) != new.get(path)
        for line in _file_diff(path, old.get(path), new.get(path))
    )


def _file_diff(path: str, old: str | None, new: str | None) -> Iterator[str]:
    end = "\t" if " " in path else ""  # Or a space could pass for the start of a date.
    before, after = (
        "/dev/null" if text is None else f"{side}/{path}{end}"
        for side, text in (("a", old), ("b", new))
    )
    for line in difflib.unified_diff(lines_of(old or ""), lines_of(new or ""), before, after):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
