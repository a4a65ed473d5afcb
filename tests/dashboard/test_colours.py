"""Syntax colours."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae_grpc.api.text import lines_of, printable
from ae_grpc.dashboard.colours import Painter

SOURCE = 'x = 1\ns = """\nif x:\n"""\nif x:\n    pass\n'
PIECES = ['"""', "'", "/*", "*/", "#", "\n", "\r\n", "\r", "\x1b", "if x", "\\", "😀", "y" * 2100]


def test_a_line_has_the_colours_of_its_place():
    lines = Painter(1000).paint("a.py", SOURCE)
    assert (lines[0], lines[2], lines[4]) == ("px = \rn1", "sif x:", "kif\rp x:")


def test_another_version_costs_only_its_new_lines():
    painter = Painter(1000)
    painter.paint("a.py", SOURCE)
    before, changed = painter.allowance, SOURCE.replace("x = 1", "x = 22")
    assert painter.paint("a.py", changed) == Painter(1000).paint("a.py", changed)
    assert before - painter.allowance == len("x = 22\n")


def test_lines_beyond_the_allowance_stay_plain():
    assert Painter(1).paint("a.py", "x = 1\ny = 2") == ["px = \rn1", "py = 2"]


@pytest.mark.parametrize("path", ["a.py", "b/a.cpp", "a.md", "a.f", "Makefile", "a.unknown"])
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), max_size=3))
def test_no_text_is_lost(path, versions):
    painter = Painter(10**6)
    for text in versions:
        shown = ["".join(e[1:] for e in line.split("\r")) for line in painter.paint(path, text)]
        assert shown == [printable(each).removesuffix("\n") for each in lines_of(text)]
