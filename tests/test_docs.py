"""Runs every Python block of the README and the docs: a page at a time, top to bottom."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def as_script(page):
    """The page's Python, with each line at its own line number."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
        script += textwrap.dedent(block[2])
    return script


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if as_script(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(as_script(page), encoding="utf-8")
    command = [sys.executable, "-X", "utf8", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr
