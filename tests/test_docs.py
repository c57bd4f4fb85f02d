"""Runs every Python block of the README, the docs and the tutorial, and builds the site."""

import ast
import importlib
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest

import autograd_lite as ag

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def as_script(page):
    """The page's Python, with each line at its own line number."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
        script += textwrap.dedent(block[2])
    return script


def run(folder, *arguments):
    command = [sys.executable, "-X", "utf8", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [*filter(as_script, PAGES)], ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(as_script(page), encoding="utf-8")
    run(tmp_path, script)


def test_the_architecture_shows_what_each_stage_prints(tmp_path):
    page, script = ROOT / "docs/architecture.md", tmp_path / "stages.py"
    script.write_text(as_script(page), encoding="utf-8")
    shown = re.findall(r"```\n\n```text\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    printed = run(tmp_path, script)
    assert len(shown) == 6
    assert not [text for text in shown if text not in printed]


SHOW = """
def show(value):
    print(repr(value))
    for method in ("_repr_svg_", "_repr_latex_", "_repr_html_", "_repr_mimebundle_"):
        if hasattr(value, method):
            print(getattr(value, method)())
"""


def test_tutorial_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    nbformat.validate(notebook)
    script = SHOW
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs, "clear the notebook's outputs before saving it"
            *body, last = map(ast.unparse, (tree := ast.parse(cell.source)).body)
            shown = f"show({last})" if isinstance(tree.body[-1], ast.Expr) else last
            script += "\n".join([*body, shown, ""])
    (tmp_path / "tutorial.py").write_text(script, encoding="utf-8")
    printed = run(tmp_path, "-W", "error", "tutorial.py")
    for words in ("<svg", "aligned", "the sign is wrong", "gradcheck passed"):
        assert words in printed


def test_the_site_builds_with_every_public_name(tmp_path):
    run(ROOT, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path)
    reference = "".join(page.read_text("utf-8") for page in tmp_path.glob("reference/*.html"))
    assert "<blockquote" not in reference  # as a doctest would be without its fence
    documented = set(re.findall(r'id="autograd_lite\.([\w.]+)"', reference))
    names = {*ag._LAZY, "Tensor.backward", "Tensor.reshape"} - {"fft", "linalg"}  # NumPy's
    for module in ("nn", "nn.functional", "optim", "data"):
        public = importlib.import_module(f"autograd_lite.{module}").__all__
        names |= {f"{module}.{name}" for name in public}
    assert not names - documented


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+\.\w+|\.\./[\w/]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    ("row", "module", "constant"),
    [
        ("Operations in a compiled function", "_program.recorder", "MAX_INSTRUCTIONS"),
        ("Python values", "_compile.capture.observe.reachable", "MAX_PLACES"),
        ("Threads", "_compile.runtime.threads", "MAX_THREADS"),
        ("Operations in a graph", "viz.graph", "MAX_NODES"),
        ("A picture, after folding", "viz.drawing", "MAX_BOXES"),
        ("A picture, after folding", "viz.drawing", "MAX_DETOUR"),
        ("Operations written as formulas", "viz.derivation", "MAX_OPERATIONS"),
        ("Items of one list", "_compile.capture.observe.reachable", "MAX_ITEMS"),
        ("Replays", "_compile.capture.dispatcher", "MAX_REPLAYS"),
        ("Eager kernels", "_compile.eager.kernels", "MAX_KERNELS"),
    ],
)
def test_a_stated_limit_is_the_real_one(row, module, constant):
    value = getattr(importlib.import_module(f"autograd_lite.{module}"), constant)
    assert re.search(rf"\| {row}.* {value:,} ", (ROOT / "docs/limits.md").read_text("utf-8"))
