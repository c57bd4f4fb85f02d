"""Fusion: a kernel joins the one that makes its input if both walk that input the same way."""

from collections import defaultdict

from autograd_lite._compile.lower.kernel import (
    Contract,
    Kernel,
    Map,
    Reduce,
    Step,
    dependencies,
    loop_kind,
)
from autograd_lite._compile.lower.strides import Buffer

MAX_STATEMENTS = 96


def fuse(kernels: list[Step]) -> list[Step]:
    """Fewer, larger kernels that compute the same, still in an order in which they can run."""
    graph = _Graph(kernels)
    # First let values sink into their only consumer, so that they are computed as late as possible
    # and never stored. Then join what is left, at the price of several outputs per kernel.
    for kernel in reversed(kernels):
        if len(consumers := graph.consumers[kernel]) == 1 and loop_kind(kernel) is Map:
            graph.join(kernel, next(iter(consumers)))
    for kernel in graph.in_order():
        joined: Step | None = kernel
        while joined is not None and joined in graph.place:
            producers = sorted(graph.producers[joined], key=graph.place.__getitem__, reverse=True)
            joined = joined if any(graph.join(p, joined) for p in producers) else None
    return graph.in_order()


class _Graph:
    """The kernels with their dependencies, and a `place` in a valid order for each."""

    def __init__(self, kernels: list[Step]) -> None:
        self.place = {kernel: place for place, kernel in enumerate(kernels)}
        self.producers: dict[Step, dict[Step, None]] = dependencies(kernels)
        self.consumers: dict[Step, dict[Step, None]] = {kernel: {} for kernel in kernels}
        self.writers: dict[Buffer, int] = defaultdict(int)
        for kernel in kernels:
            for producer in self.producers[kernel]:
                self.consumers[producer][kernel] = None
            for buffer in kernel.writes():
                self.writers[buffer] += 1

    def in_order(self) -> list[Step]:
        return sorted(self.place, key=self.place.__getitem__)

    def join(self, producer: Step, consumer: Step) -> bool:
        """Move the producer's statements into the consumer, if that is possible."""
        if not isinstance(producer, Kernel) or not isinstance(consumer, Kernel):
            return False
        if producer.size != consumer.size:
            return False
        place = self.place
        if all(place[other] >= place[consumer] for other in self.consumers[producer]):
            meeting = place[consumer]
        elif all(place[other] <= place[producer] for other in self.producers[consumer]):
            meeting = place[producer]
        else:
            return False
        if not self._fit(producer, consumer):
            return False
        consumer.statements[:0] = producer.statements
        consumer.origins[:0] = producer.origins
        consumer.overwrites |= producer.overwrites
        place[consumer] = meeting
        del place[producer]
        for mine, theirs in ((self.producers, self.consumers), (self.consumers, self.producers)):
            for other in mine.pop(producer):
                del theirs[other][producer]
                if other is not consumer:
                    theirs[other][consumer] = mine[consumer][other] = None
        return True

    def _fit(self, producer: Kernel, consumer: Kernel) -> bool:
        kinds = [k for k in (loop_kind(producer), loop_kind(consumer)) if k is not Map]
        if None in kinds or (len(kinds) == 2 and (kinds[0] != kinds[1] or kinds[0] is Contract)):
            return False
        if len(producer.statements) + len(consumer.statements) > MAX_STATEMENTS:
            return False
        made = {
            statement.out.buffer: statement for statement in producer.statements if statement.out
        }
        for statement in consumer.statements:
            if consumer.overwrites and statement.out and statement.out.buffer in made:
                return False
            for access in statement.reads():
                source = made.get(access.buffer)
                if source and (
                    source.out != access
                    or type(source.action) is Reduce
                    or self.writers[access.buffer] > 1
                    or access in statement.indirect()
                ):
                    return False
        if loop_kind(consumer) is Contract:
            return consumer.admits(producer.cuts())
        return producer.admits(consumer.cuts())
