"""Draws size against KL as an SVG. It has no background, and its colours can be read on a light and on a dark one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 64, 704, 62, 352
GREY, ORANGE, BLUE, GREEN = "#768390", "#c9691c", "#2f81f7", "#1f9d55"
FONT = "-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
MOST_TICKS = 8
# About what a character of a label takes, and a line of them.
CHARACTER, LINE = 7, 14
# The points of a line at which a label is checked for crossing it.
SAMPLES = 50


@dataclass(frozen=True)
class Point:
    label: str
    """llama.cpp's type, by which one of ours is paired with one of theirs."""
    megabytes: float
    kl: float


def round_numbers(low: float, high: float) -> list[float]:
    """Returns 1, 2 and 5 times the powers of ten, within the range."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [value for power in powers for digit in (1, 2, 5) if low <= (value := float(f"{digit}e{power}")) <= high]


class Axes:
    def __init__(self, points: Sequence[Point]) -> None:
        sizes, kls = [each.megabytes for each in points], [each.kl for each in points]
        span = max(max(sizes) - min(sizes), max(sizes) / 20)
        self.sizes = (min(sizes) - span / 9, max(sizes) + span / 7)
        self.kls = (min(kls) / 1.5, max(kls) * 1.5)

    def x(self, megabytes: float) -> float:
        low, high = self.sizes
        return round(LEFT + (RIGHT - LEFT) * (megabytes - low) / (high - low), 1)

    def y(self, kl: float) -> float:
        low, high = self.kls
        return round(BOTTOM - (BOTTOM - TOP) * math.log(kl / low) / math.log(high / low), 1)

    def place(self, point: Point) -> tuple[float, float]:
        return self.x(point.megabytes), self.y(point.kl)

    def drawn(self) -> list[str]:
        low, high = self.sizes
        step = round_numbers((high - low) / MOST_TICKS, high - low)[0]
        parts = [f'<path d="M{LEFT} {BOTTOM}H{RIGHT}" stroke="{GREY}"/>']
        for size in (step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)):
            parts.append(f'<path d="M{self.x(size)} {BOTTOM}v5" stroke="{GREY}"/>')
            parts.append(text(self.x(size), BOTTOM + 19, f"{size:g}", 'text-anchor="middle"'))
        for kl in round_numbers(*self.kls):
            parts.append(f'<path d="M{LEFT} {self.y(kl)}H{RIGHT}" stroke="{GREY}" stroke-opacity=".22"/>')
            parts.append(text(LEFT - 8, self.y(kl) + 4, f"{kl:g}", 'text-anchor="end"'))
        parts.append(text((LEFT + RIGHT) / 2, HEIGHT - 8, "File size in MB", 'text-anchor="middle"'))
        upright = 'text-anchor="middle" transform="rotate(-90)"'
        return [*parts, text(-(TOP + BOTTOM) / 2, 14, "Mean KL from the source (lower is better)", upright)]


class Labels:
    """Puts each label beside its point, in the first place where it covers no point, curve or other label."""

    def __init__(self, curves: Sequence[Sequence[tuple[float, float]]]) -> None:
        self._taken = [(x - 5, x + 5, y) for curve in curves for x, y in curve]
        self._on_curves = [
            (x + (next_x - x) * step / SAMPLES, y + (next_y - y) * step / SAMPLES)
            for curve in curves
            for (x, y), (next_x, next_y) in itertools.pairwise(sorted(curve))
            for step in range(SAMPLES)
        ]

    def beside(self, x: float, y: float, words: str, colour: str, *, above: bool) -> str:
        width, rise = CHARACTER * len(words), -LINE / 2 if above else LINE / 2
        # The curves fall to the right, so there is most room above to the right, and below to the left.
        sides = (x + 8, x - 8 - width) if above else (x - 8 - width, x + 8)
        places = [(left, y + rise * steps) for steps in (1.3, 0, -1.3, 3) for left in sides]
        left, middle = next((each for each in places if self._is_free(*each, width)), places[0])
        self._taken.append((left, left + width, middle))
        anchor = "start" if left > x else "end"
        style = f'fill="{colour}" font-weight="600" text-anchor="{anchor}"'
        return text(left if left > x else left + width, middle + 4, words, style)

    def _is_free(self, left: float, middle: float, width: float) -> bool:
        covers = (start < left + width and left < end and abs(y - middle) < LINE - 2 for start, end, y in self._taken)
        crosses = (left < x < left + width and abs(y - middle) < LINE / 2 for x, y in self._on_curves)
        return LEFT - 4 <= left <= WIDTH - width and not any(covers) and not any(crosses)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{round(x, 1):g}" y="{round(y, 1):g}" {style}>{escape(words)}</text>'


def marker(x: float, y: float, colour: str) -> str:
    """Each series has its own shape too, for those who can't tell the colours apart."""
    outlines = {
        ORANGE: "m-4 -4h8v8h-8z",
        BLUE: "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0z",
        GREEN: "m0 -6l6 6l-6 6l-6 -6z",
    }
    return f'<path d="M{x:g} {y:g}{outlines[colour]}" fill="{colour}"/>'


def draw(model: str, *, theirs: Sequence[Point], ours: Sequence[Point], auto: Sequence[Point]) -> str:
    """Returns the chart. Their points are labelled with the type, and ours with their share of that type's KL."""
    axes, title = Axes([*theirs, *ours, *auto]), f"{model}: the loss of a GGUF file at each size"
    parts = [f"<title>{escape(title)}</title>", text(LEFT, 18, title, 'font-size="15" font-weight="600"')]
    parts += axes.drawn()
    stock = {each.label: each for each in theirs}
    for point in (*ours, *auto):
        (x, y), (their_x, their_y) = axes.place(point), axes.place(stock[point.label])
        parts.append(f'<path d="M{their_x} {their_y}L{x} {y}" stroke="{GREY}" stroke-dasharray="2 3"/>')
    series = (
        ("llama.cpp with an importance matrix", ORANGE, theirs),
        ("Weightsmith, the same types", BLUE, ours),
        ("Weightsmith's gguf-auto", GREEN, auto),
    )
    labels, left = Labels([list(map(axes.place, each)) for each in (theirs, ours, auto)]), LEFT + 5.0
    for name, colour, points in (each for each in series if each[2]):
        parts += [marker(left, 39, colour), text(left + 11, 43, name)]
        left += 30 + 6.5 * len(name)
        ordered = sorted(points, key=lambda each: each.megabytes)
        corners = " ".join(f"{x},{y}" for x, y in map(axes.place, ordered))
        parts.append(f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for point in ordered:
            words = point.label if points is theirs else f"{point.kl / stock[point.label].kl:.2f}×"
            x, y = axes.place(point)
            parts += [marker(x, y, colour), labels.beside(x, y, words, colour, above=points is theirs)]
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{FONT}" font-size="12" fill="{GREY}">'
    return "\n".join([opening, *parts, "</svg>\n"])
