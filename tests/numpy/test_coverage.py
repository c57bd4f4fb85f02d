"""The case table, the namespace and the docs keep up with the code.

`python -m tests.numpy.test_coverage` rewrites the list in docs/numpy.md.
"""

import ast
import textwrap
from pathlib import Path

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite._numpy import scipy_special
from autograd_lite._tensor.overrides import OVERRIDES
from tests.numpy.cases import CASES

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
HEADING = "## Supported functions\n"
MODULES = {np: ag, np.linalg: ag.linalg, np.fft: ag.fft, np.lib.stride_tricks: ag}
ONLY_THROUGH_NUMPY = {
    "shape",
    "ndim",
    "size",
    "result_type",
    "can_cast",
    "common_type",
    "array2string",
}


def supported(module):
    functions = {name: getattr(module, name) for name in dir(module) if name[0] != "_"}
    known = [name for name, f in functions.items() if callable(f) and f in OVERRIDES]
    return [name for name in known if name != "ufunc"]


def listing():
    groups = {module.__name__: supported(module) for module in MODULES}
    groups["scipy.special"] = sorted([*scipy_special.FUNCTIONS, "digamma"])
    return "".join(
        f"\n### {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in names), 100)}\n"
        for title, names in groups.items()
    )


def test_no_required_name_lacks_a_row():
    lines = Path(__file__).with_name("required.txt").read_text().splitlines()
    required = {name for line in lines[1:] for name in line.split()}
    nodes = [node for case in CASES for node in ast.walk(case.tree)]
    used = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    used |= {f".{name.rpartition('.')[2]}" for name in used if name.split(".")[0] != "np"}
    used |= {name.removeprefix("np.add") for name in used if name.startswith("np.add.")}
    assert len(required) > 200 and not required - used


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_supported_function_is_in_the_namespace(module):
    assert not set(supported(module)) - ONLY_THROUGH_NUMPY - set(dir(MODULES[module]))


def test_the_docs_list_what_the_code_supports():
    assert PAGE.read_text(encoding="utf-8").partition(HEADING)[2] == listing()


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(HEADING)[0]
    PAGE.write_text(prose + HEADING + listing(), encoding="utf-8")
