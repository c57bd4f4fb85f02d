"""Finding Graphviz and the converter, however they were installed."""

import shutil
import sys

import pytest

from autograd_lite.viz import render


@pytest.fixture
def target(tmp_path, monkeypatch):
    """A folder as `pip install --target` leaves it, with the program's old place in its record."""
    program, folder = render._program(), tmp_path / "project" / "libraries"
    record = folder / "graphviz_pure-0.2.2.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: graphviz-pure\nVersion: 0.2.2\n")
    (record / "RECORD").write_text("../../bin/graphviz-pure,,\n")
    (folder / "bin").mkdir()
    shutil.copy(program, folder / "bin")
    monkeypatch.syspath_prepend(folder)
    render._program.cache_clear()
    yield folder
    render._program.cache_clear()


def test_graphviz_is_found_in_a_target_folder(target):
    assert ">moved<" in render.svg("digraph { moved }")
    assert render._program().startswith(str(target))


def test_a_missing_graphviz_is_named(target):
    shutil.rmtree(target / "bin")
    with pytest.raises(FileNotFoundError, match="force-reinstall graphviz-pure"):
        render.svg("digraph { lost }")


@pytest.mark.parametrize("convert", [render.png, render.pdf])
def test_without_the_extra_the_fix_is_named(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    with pytest.raises(ImportError, match="pip install vl-convert-python"):
        convert(render.svg("digraph { a }"))
