"""Pictures and formulas of a recorded graph.

`graph` reads the nodes and `naming` names them. From there `derivation`, `notation` and
`numpy_source` make the formulas, while `folding`, `trouble` and `diagram` decide what a picture
shows and `dot`, `text` and `page` write it out.
"""

from autograd_lite.viz.drawing import Drawing, draw
from autograd_lite.viz.explanation import Explanation, explain
from autograd_lite.viz.inspection import inspect

__all__ = ["Drawing", "Explanation", "draw", "explain", "inspect"]
