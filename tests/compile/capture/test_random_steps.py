"""Random steps from a grammar of Python state and effects, against the plain ones.

Each runs for a hundred calls, between which its state is changed at random. Every seed builds the
same world twice. `python -m tests.compile.capture.test_random_steps 2000` is the long run.
"""

import linecache
import random
import sys
import warnings

import pytest

from tests.compile.capture.outcomes import agree

WORLD = """
import collections, dataclasses, functools, itertools, queue, threading, types
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas as pd, scipy.sparse
import autograd_lite as ag, autograd_lite.nn.functional as F
from autograd_lite import nn

class Base:
    shared = 0.5
    @property
    def doubled(self): return 2 * self.value
class Box(Base):
    def __init__(self): self.value, self.count, self.flag, self.last = 0.25, 0, False, None
@dataclasses.dataclass(slots=True)
class Slotted:
    value: float = 0.75
def closure():
    value = 0.5
    def put(new):
        nonlocal value
        value = new
    return (lambda: value), put

scale, box, slotted, space = 1.5, Box(), Slotted(), types.SimpleNamespace(value=0.3)
get, put = closure()
config, items, pair = {"a": 0.5, "b": {"c": 2}}, [0.1, 0.2], (0.9, 0.5)
recent, tags, log = collections.deque([0.4], 3), {1}, []
chain, counts = collections.ChainMap({}, {"k": 0.2}), collections.defaultdict(float)
array, large, average = np.full(4, 0.5), np.full((2100, 4), 0.5), ag.Tensor(np.zeros(4))
frame, sparse = pd.DataFrame({"a": [0.5]}), scipy.sparse.csr_matrix(np.eye(4))
local, event, inbox = threading.local(), threading.Event(), queue.Queue()
local.value = 0.5
counter, cycle, rng = itertools.count(), itertools.cycle([0.1, 0.7]), np.random.default_rng(0)
pool = ThreadPoolExecutor(1)
cached = functools.cache(lambda: box.value)
helper = lambda h: h * 0.9
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.2), np.tanh).double()
optimizer = ag.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
"""

# What a step may read, and how the world changes it. `v` is a new number.
STATE = {
    "scale": ["scale = v", "scale = int(3 * v)", "scale = np.float64(v)", "scale = ag.Tensor(v)"],
    "box.value": ["box.value = v", "box = Box()", "box.other = v"],
    "box.doubled": ["box.value = v", "Box.doubled = property(lambda self, v=v: v)"],
    "box.shared": ["Base.shared = v", "Box.shared = v", "box.shared = v"],
    "(box.count % 3)": ["box.count += 1"],
    "(0.5 if box.flag else 1.0)": ["box.flag = not box.flag"],
    "(scale if scale > 0.5 else 0.1)": ["scale = v"],
    "getattr(space, 'val' + 'ue'[:len(pair)])": ["space.value = v"],
    "slotted.value": ["slotted.value = v"],
    "get()": ["put(v)", "get, put = closure()"],
    "config['a']": ["config['a'] = v", "config = {**config, 'a': v}"],
    "config['b']['c']": ["config['b']['c'] = int(3 * v)"],
    "len(next(iter(config)) * (next(iter(config)) == 'a'))": ["config['a'] = config.pop('a')"],
    "items[-1]": ["items.append(v)", "items[-1] = v", "items.reverse()"],
    "pair[0]": ["pair = (v, 0.5)"],
    "(sum(recent) / 3)": ["recent.append(v)"],
    "max(tags)": ["tags.add(int(3 * v))", "tags.clear(); tags.add(2)"],
    "chain['k']": ["chain['k'] = v", "chain.maps[1]['k'] = v"],
    "array": ["array[1] = v", "array = np.full(4, v)"],
    "float(array[1])": ["array[1] = v"],
    "large[7]": ["large[7] = v", "large = large * 0 + v"],
    "average": ["average.assign(v)", "average = ag.Tensor(np.full(4, v))"],
    "helper(1.0)": ["helper = lambda h, v=v: h * v"],
    "rate": [],
    "x[0]": [],
    "ag.rand(4)": ["ag.manual_seed(int(9 * v))"],
}
UNKNOWN_STATE = {
    "frame.a.iloc[0]": ["frame.loc[0, 'a'] = v"],
    "(sparse @ array)": ["sparse.data[:] = v"],
    "local.value": ["local.value = v"],
    "event.is_set()": ["event.set()", "event.clear()"],
    "cached()": ["box.value = v; cached.cache_clear()"],
    "(next(counter) % 4)": ["next(counter)"],
    "next(cycle)": ["next(cycle)"],
    "rng.random()": [],
    "np.random.rand(4)": ["np.random.seed(1)"],
    "h.mean().item()": [],
    "(0.5 if isinstance(x, np.ndarray) else 0.25)": [],
    "pool.submit(lambda: h.detach().mean().item()).result()": [],
}
PURE = [
    "average.assign(0.9 * average + 0.1 * h.detach().mean(0))",
    "model.train()",
    "box.flag = True",
    "scratch = []; scratch.append(h); h = scratch.pop()",
]
EFFECTS = [
    "log.append(h.sum().item())",
    "log.append(h.detach())",
    "log.append(x * rate)",
    "box.last = h",
    "box.count += 1",
    "box.flag = not box.flag",
    "counts[int(h.sum() > 0)] += 1",
    "array[0] = float(h.detach().max())",
    "large[7, 0] += 0.01",
    "put(get() * 0.99)",
    "inbox.put(h.detach())",
    "optimizer.param_groups[0]['lr'] *= 0.99",
    "h = h[h.sum(1) > h.sum(1).min() + 1e-6] if len(h) > 2 else h",
    "h = -h if h.sum() > 0 else h",
    "log.append(1) if box.flag else None",
]
CHANGES = [
    "model.eval()",
    "model.train()",
    "model[1].p = v / 2",
    "model[2] = np.sin",
    "optimizer.param_groups[0]['momentum'] = v",
    "optimizer.param_groups[0]['lr'] = v / 10",
    "rate = v",
    "rows = 3 + int(2 * v)",
]
SEEN = """(
    model.state_dict(), model[0].weight.grad, average, len(log), log[-1:], box.count, box.flag,
    [] if box.last is None else box.last, dict(counts), array, large[7], get(), inbox.qsize(),
    optimizer.param_groups[0]['lr'],
)"""


def step_and_changes(choose):
    """The source of a step, and the statements that matter to it. Half of the steps are pure."""
    pure = choose.random() < 0.5
    state, effects = (STATE, PURE) if pure else (STATE | UNKNOWN_STATE, PURE + EFFECTS)
    read = choose.sample(sorted(state), 3)
    lines = [f"h = np.sin(h + h * {value})" for value in read] + choose.sample(effects, 2)
    choose.shuffle(lines)
    lines = ["optimizer.zero_grad()", "h = model(x)", *lines, "loss = (h * h).mean()"]
    lines += ["loss.backward()", "optimizer.step()", "return loss"]
    changes = [change for value in read for change in state[value]]
    return "\n    ".join(["def step(x, rate):", *lines]), changes + choose.sample(CHANGES, 3)


def check(seed):
    def run(wrap):
        choose, world = random.Random(seed), {"__name__": "world", "rate": 0.5, "rows": 3}
        source, changes = step_and_changes(choose)
        file = f"<step {seed}>"
        if seed % 4:  # with its text at hand, a step can be outlined
            linecache.cache[file] = 0, None, source.splitlines(keepends=True), file
        exec(WORLD, world)
        exec(compile(source, file, "exec"), world)
        step, np, often = wrap(world["step"]), world["np"], choose.choice([0.05, 0.15])
        with world["pool"]:
            for call in range(100):
                if choose.random() < often:
                    world["v"] = choose.choice([0.0, choose.random(), choose.random()])
                    exec(choose.choice(changes), world)
                x = np.cos(call + np.arange(4.0 * world["rows"])).reshape(-1, 4)
                yield step(x, world["rate"]), eval(SEEN, world)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*runs its Python")
        warnings.filterwarnings("error", r"[\s\S]*may have been stale")
        (compiled,) = agree(run)
    return not compiled.why_slow()


@pytest.mark.parametrize("first", range(0, 16, 8))
def test_random_steps(first):
    replayed = [check(seed) for seed in range(first, first + 8)]
    assert any(replayed) and not all(replayed)


if __name__ == "__main__":
    outcomes = {True: 0, False: 0, None: 0}
    for seed in range(int(sys.argv[2]) if sys.argv[2:] else 0, int(sys.argv[1])):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            outcomes[None] += 1
            print(f"seed {seed}: {error!r:.300}\n{step_and_changes(random.Random(seed))[0]}")
    print("{} ended replaying, {} kept their Python, {} failed".format(*outcomes.values()))
    sys.exit(bool(outcomes[None]))
