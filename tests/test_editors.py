"""What editors and type checkers make of the public names."""

import os
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import autograd_lite as ag

ROOT = Path(__file__).parent.parent
PUBLIC = {name for name in dir(ag) if name[0] != "_"} - {"Any", "TYPE_CHECKING", "importlib", "viz"}


def completions(expression):
    source = f"import autograd_lite as ag\n{expression}."
    script = jedi.Script(source, project=jedi.Project(ROOT))
    return {completion.name for completion in script.complete()}


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("ag", PUBLIC),
        ("ag.nn", ag.nn.__all__),
        ("ag.nn.functional", ag.nn.functional.__all__),
        ("ag.optim", ag.optim.__all__),
        ("ag.Tensor(1.0)", ["backward", "grad", "reshape", "sum"]),
        ("ag.zeros(3)", ["backward"]),
        ("ag.compile(abs)", ["profile"]),
    ],
)
def test_editors_complete_the_names(expression, names):
    assert not set(names) - completions(expression)


def test_strict_mypy_accepts_a_users_script_and_every_name_but_a_misspelt_one(tmp_path):
    names = [f"ag.{name}" for name in sorted(PUBLIC - {"errors"})]
    (tmp_path / "names.py").write_text(
        "\n".join(["import autograd_lite as ag; ag.compyle", *names])
    )
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    report = subprocess.run(
        [
            *mypy,
            "--cache-dir",
            ROOT / ".mypy_cache/user",
            "names.py",
            ROOT / "tests/typed_training.py",
        ],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    ).stdout
    errors = [line for line in report.splitlines() if ": error:" in line]
    assert len(errors) == 1 and "compyle" in errors[0], report
