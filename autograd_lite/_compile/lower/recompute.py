"""Recomputing cheap values where they are needed, so that they never travel through memory."""

from collections import Counter

from autograd_lite._compile.ir.elementwise import COPY
from autograd_lite._compile.lower.kernel import Kernel, Map, Statement, Step, loop_kind
from autograd_lite._compile.lower.strides import Access, Buffer

_DEPTH = 3
_WORTHWHILE_SIZE = 256


def recompute(steps: list[Step]) -> list[Step]:
    """Let each large kernel derive what it can from the values that it reads anyway."""
    writers = Counter(buffer for step in steps for buffer in step.writes())
    overwritten = {buffer for step in steps if step.overwrites for buffer in step.writes()}
    recipes: dict[Access, tuple[int, Statement]] = {}
    twins: dict[Access, Access] = {}  # values that are also written elsewhere, as with padding
    for step in steps:
        if not isinstance(step, Kernel) or step.size < _WORTHWHILE_SIZE or loop_kind(step) is None:
            continue
        _Recomputation(step, recipes, twins).run()
        for statement in step.statements:
            action, (source, *_), out = statement
            if type(action) is not Map or not action.scalar.cheap:
                continue
            if out is None or out.buffer in overwritten:
                continue
            if writers[out.buffer] <= 1:
                recipes[out] = len(recipes), statement
            elif action.scalar is COPY and type(source) is Access and source.dtype == out.dtype:
                twins[source] = out
    return _without_dead_statements(steps)


class _Recomputation:
    def __init__(
        self,
        kernel: Kernel,
        recipes: dict[Access, tuple[int, Statement]],
        twins: dict[Access, Access],
    ) -> None:
        self.kernel, self.recipes, self.twins = kernel, recipes, twins
        own = {statement.out for statement in kernel.statements}
        self.loads = {
            access: None
            for statement in kernel.statements
            for access in statement.reads()
            if access not in own and access not in statement.indirect() and not access.repeats
        }
        self.renamed: dict[Access, Access] = {}

    def recipe(self, access: Access, depth: int) -> list[Statement] | None:
        """Statements that compute `access` without another full-size load."""
        if depth == 0 or access not in self.recipes:
            return None
        _, statement = self.recipes[access]
        needed: list[Statement] = []
        for arg in statement.reads():
            if arg not in self.loads and arg not in self.renamed and not arg.repeats:
                if (more := self.recipe(arg, depth - 1)) is None:
                    return None
                needed += more
        return [*needed, statement]

    def rewritten(self, statement: Statement) -> Statement:
        fixed = statement.indirect()
        args = [
            self.renamed.get(x, x) if type(x) is Access and x not in fixed else x
            for x in statement.args
        ]
        return statement._replace(args=tuple(args))

    def run(self) -> None:
        kernel, added = self.kernel, 0
        for access in sorted(self.loads, key=lambda load: self.recipes.get(load, (-1,))[0]):
            statements = self.recipe(access, _DEPTH)
            if statements is None and access in self.twins:
                statements = [Statement(Map(COPY, access.dtype), (self.twins[access],), access)]
            if statements is None or not kernel.admits(Kernel(kernel.size, statements, []).cuts()):
                continue
            for statement in statements:
                if statement.out and statement.out not in self.renamed:
                    value = Access(Buffer(kernel.size, statement.out.dtype), 0, ((kernel.size, 1),))
                    kernel.statements.insert(added, self.rewritten(statement)._replace(out=value))
                    self.renamed[statement.out] = value
                    added += 1
        kernel.statements[added:] = map(self.rewritten, kernel.statements[added:])


def _without_dead_statements(steps: list[Step]) -> list[Step]:
    live: set[Buffer] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Kernel):
            needed = []
            for statement in reversed(step.statements):
                out = statement.out
                if out is None or out.buffer in live or out.buffer.slot is not None:
                    live.update(access.buffer for access in statement.reads())
                    needed.append(statement)
            step.statements = needed[::-1]
            if not needed:
                continue
        live.update(step.reads())
        kept.append(step)
    return kept[::-1]
