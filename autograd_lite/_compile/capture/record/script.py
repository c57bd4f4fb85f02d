"""`Script`: a flat Python function, written line by line.

Only generated names appear in its source. The user's values, keys and names are its globals.
"""

from collections.abc import Callable
from typing import Any

MISS: Any = object()
"""What the function returns, having done nothing, if its recording does not hold for this call."""


class Script:
    """The body of `replay(args, kwargs)`. Expressions are strings of source."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {"__name__": __name__}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """An expression for an object that exists now."""
        if id(value) not in self._names:
            self._names[id(value)] = f"k{len(self._names)}"
            self._scope[self._names[id(value)]] = value
        return self._names[id(value)]

    def call(self, function: Any, *args: str) -> str:
        """An expression that calls `function`."""
        return f"{self.name(function)}({', '.join(args)})"

    def add(self, statement: str) -> None:
        self._lines.append(statement)

    def let(self, expression: str) -> str:
        """Evaluate an expression here, and return the variable that holds it."""
        variable = f"v{len(self._lines)}"
        self.add(f"{variable} = {expression}")
        return variable

    def unpack(self, expression: str, count: int) -> list[str]:
        """Variables for the items of a value, of which there must be `count`."""
        variables = [f"v{len(self._lines)}_{i}" for i in range(count)]
        self.add(f"{', '.join(variables)}, = {expression}")
        return variables

    def miss_if(self, condition: str) -> None:
        self.add(f"if {condition}: return {self.name(MISS)}")

    def miss_if_absent(self) -> None:
        """Miss if any line so far reads something that is gone, or divides by 0."""
        self._lines = [
            "try:",
            *[f"    {line}" for line in self._lines],
            "except (LookupError, AttributeError, ValueError, ArithmeticError):",
            f"    return {self.name(MISS)}",
        ]

    def function(self) -> Callable[[], Callable[[Any, Any], Any]]:
        """What compiles the lines so far, when it is called."""
        source = "\n    ".join(["def replay(args, kwargs):", *self._lines])

        def compiled() -> Callable[[Any, Any], Any]:
            found: dict[str, Any] = {}
            exec(source, self._scope, found)
            return found["replay"]

        return compiled
