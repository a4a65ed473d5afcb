"""What changed between two programs."""

import difflib

from ae_grpc import v1alpha as pb


def unified_diff(old: pb.AlphaEvolveProgramContent, new: pb.AlphaEvolveProgramContent) -> str:
    """Pairs files by path. The result is for reading: it does not show a missing last newline."""
    before, after = ({f.path: f.content.splitlines() for f in each.files} for each in (old, new))
    return "\n".join(
        line
        for path in before | after
        for line in difflib.unified_diff(
            before.get(path, []), after.get(path, []), f"a/{path}", f"b/{path}", n=2, lineterm=""
        )
    )
