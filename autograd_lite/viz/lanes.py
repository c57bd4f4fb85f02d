"""Splits each two-way arrow of an SVG into two lanes: the value forwards, its gradient back.

Given two arrows, Graphviz routes each on its own, and they cross or run on top of each other.
"""

import re

import numpy as np

_GAP = 3.2  # points from the middle to each lane
_TWO_WAY = re.compile(
    r'<g id="arrow(\d+)" class="edge two&#45;way">\n'
    r'<path [^>]*stroke="([^"]+)"[^>]* d="([^"]+)"/>\n'
    r'<path [^>]*stroke="([^"]+)"[^>]* d="([^"]+)"/>\n'
    r'<polygon fill="([^"]+)"[^>]* points="([^"]+)"/>\n'
    r'<polygon fill="([^"]+)"[^>]* points="([^"]+)"/>\n'
)


def with_lanes(picture: str, gradient_colour: str) -> str:
    """`picture` with elements arrow{i} and gradient{i} in place of each two-way arrow{i}."""

    def split(match: re.Match[str]) -> str:
        number, _, one, _, other, tail_colour, tail, head_colour, head = match.groups()
        middle = (_points(one) + _points(other)) / 2
        lanes = {
            head_colour: _lane(middle, _points(head), _points(tail)[1], head_colour),
            tail_colour: _lane(middle[::-1], _points(tail), _points(head)[1], tail_colour),
        }
        gradient = lanes.pop(gradient_colour).replace("<path", '<path stroke-dasharray="4,2.5"')
        return (
            f'<g id="arrow{number}" class="edge">\n{lanes.popitem()[1]}</g>\n'
            f'<g id="gradient{number}" class="edge">\n{gradient}'  # the label follows
        )

    return _TWO_WAY.sub(split, picture)


def _points(text: str) -> np.ndarray:
    return np.array([complex(*map(float, xy)) for xy in re.findall(r"([-\d.]+),([-\d.]+)", text)])


def _written(points: np.ndarray) -> str:
    return " ".join(f"{z.real:.2f},{z.imag:.2f}" for z in points)


def _lane(curve: np.ndarray, arrowhead: np.ndarray, start: complex, colour: str) -> str:
    """A line from `start` along the Bézier `curve` to the arrowhead, moved to its left."""
    points = np.array([start, *curve, arrowhead[1]])
    around = np.pad(points, 2, mode="edge")
    heading = around[3:-1] - around[1:-3] + (around[4:] - around[:-4]) / 50  # points may coincide
    shift = -1j * _GAP * np.exp(1j * np.angle(heading))
    moved = (points + shift)[:-1]
    path = f"M{_written(moved[:1])} L{_written(moved[1:2])} C{_written(moved[2:])}"
    return (
        f'<path fill="none" stroke="{colour}" stroke-width="1.1" d="{path}"/>\n'
        f'<polygon fill="{colour}" stroke="{colour}" points="{_written(arrowhead + shift[-2])}"/>\n'
    )
