"""Pictures and formulas of a recorded graph.

`graph` reads the nodes and `naming` names them. Formulas go from `derivation` through `notation`
and `equations` to text, `latex` or `numpy_source`. Pictures go from `folding` through `diagram` and
`captions` (with `trouble`) to `text`, or to `dot`, `render`, `lanes` and `page`.
"""

from autograd_lite.viz.drawing import Drawing, draw
from autograd_lite.viz.explanation import Explanation, explain
from autograd_lite.viz.inspection import inspect

__all__ = ["Drawing", "Explanation", "draw", "explain", "inspect"]
