"""The geometry of the report's two plots. The template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from weightsmith.base.errors import readable_size
from weightsmith.base.jsonfiles import Json
from weightsmith.records.evaluation import Evaluation
from weightsmith.release.choosing.differences import basis_of

LEFT, RIGHT, TOP, BOTTOM, WIDTH = 64, 500, 16, 252, 530
# A loss below this is float32's own noise, and would squeeze the rest of the plot.
LEAST_KL = 1e-5
LEAST_ERROR = 1e-4
LINE_HEIGHT, LETTER_WIDTH = 13, 6.6
COLOURS = 8
LONGEST_LABEL = 32
# The axis of sizes reaches this factor beyond the files.
MARGIN = 1.05

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        """Returns the coordinate at which a value is drawn."""
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def _round_ticks(most: float, least: float = 0) -> list[float]:
    unit = 10 ** math.floor(math.log10((most - least) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= most - least)
    return [step * number for number in range(math.floor(least / step), math.ceil(round(most / step, 9)) + 1)]


def _frame(x_ticks: Ticks, y_ticks: Ticks) -> Json:
    return {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM, "x_ticks": x_ticks, "y_ticks": y_ticks}


@dataclass(frozen=True)
class Point:
    label: str
    gate: Evaluation
    is_usable: bool = True
    """False for a size that was only tried, and for a file that has missed a budget."""
    is_recommended: bool = False


def have_same_tasks(gates: Sequence[Evaluation]) -> bool:
    """Tells whether all were scored on the same tasks, and any gets one right."""
    return len({basis_of(gate)[1] for gate in gates}) == 1 and any(gate.quality.get("task_score") for gate in gates)


def trade_off(files: Sequence[Point]) -> Json | None:
    """Returns the plot of size against the task score, or without tasks the mean KL. None for fewer than two points.

    A point is among the *best* if no usable file is both as small and as good, and better in one of the two.
    """
    has_scores = have_same_tasks([each.gate for each in files])
    key = "task_score" if has_scores else "mean_kl"
    if len(files := [each for each in files if key in each.gate.quality]) < 2:
        return None
    sizes, values = ([each.gate.quality[name] for each in files] for name in ("size_bytes", key))
    size_ticks = _round_ticks(max(sizes) * MARGIN, min(sizes) / MARGIN)
    x = Scale(size_ticks[0], size_ticks[-1], LEFT, RIGHT)
    heights, y_ticks = _score_axis(values) if has_scores else _loss_axis(values)
    costs = [(size, -value if has_scores else value) for size, value in zip(sizes, values, strict=True)]
    usable = [cost for cost, each in zip(costs, files, strict=True) if each.is_usable]
    points: list[Json] = [
        {
            "label": shortened(each.label),
            "x": x(cost[0]),
            "y": height,
            "is_best": each.is_usable and not any(_beats(other, cost) for other in usable),
            "is_usable": each.is_usable,
            "is_recommended": each.is_recommended,
        }
        for each, cost, height in zip(files, costs, heights, strict=True)
    ]
    _place_labels(points)
    x_ticks = [(x(size), readable_size(size).replace(".0", "") if size else "0") for size in size_ticks]
    title = "tasks right" if has_scores else "mean KL divergence"
    front = sorted((each["x"], each["y"]) for each in points if each["is_best"])
    return _frame(x_ticks, y_ticks) | {"points": points, "title": title, "front": front}


def _beats(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return first != second and first[0] <= second[0] and first[1] <= second[1]


def _score_axis(scores: list[float]) -> tuple[list[float], Ticks]:
    ticks = _round_ticks(min(max(scores) + 0.02, 1), max(min(scores) - 0.05, 0))
    y = Scale(ticks[0], ticks[-1], BOTTOM, TOP)
    return list(map(y, scores)), [(y(tick), f"{100 * tick:.3g}%") for tick in ticks]


def _loss_axis(losses: list[float]) -> tuple[list[float], Ticks]:
    powers = [math.log10(max(loss, LEAST_KL)) for loss in losses]
    decades = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    y = Scale(decades[0], decades[-1], BOTTOM - 14, TOP)
    return list(map(y, powers)), [(y(power), _loss_label(10.0**power)) for power in decades]


def shortened(label: str) -> str:
    """Returns the end of a long path, which is what tells it from the others."""
    return label if len(label) <= LONGEST_LABEL else f"…{label[1 - LONGEST_LABEL :]}"


def _place_labels(points: list[Json]) -> None:
    """Gives each the nearest place beside it, above or below, that covers no dot and no other label."""
    taken = [{"start": each["x"] - 6, "end": each["x"] + 6, "line": each["y"] + 4} for each in points]
    for point in sorted(points, key=lambda each: (not each["is_recommended"], not each["is_usable"])):
        width = LETTER_WIDTH * len(point["label"])
        places = [
            {"start": start, "end": start + width, "line": point["y"] + 4 + side * lines * LINE_HEIGHT}
            for lines in range(len(points) + 1)
            for side in (-1, 1)
            for start in (point["x"] + 10, point["x"] - 10 - width)
        ]
        inside = [each for each in places if LEFT < each["start"] < WIDTH - width and TOP <= each["line"] < BOTTOM]
        free = (each for each in inside if not any(_collide(each, other) for other in taken))
        taken.append(place := next(free, places[0]))
        point |= place


def _loss_label(loss: float) -> str:
    return f"≤ {loss:g}" if loss <= LEAST_KL else f"{loss:g}"


def _collide(first: Json, second: Json) -> bool:
    overlap = first["start"] < second["end"] and second["start"] < first["end"]
    return bool(overlap and abs(first["line"] - second["line"]) < LINE_HEIGHT - 1)


def error_by_layer(gates: Mapping[str, Evaluation]) -> Json | None:
    """Returns the plot of each target's weight error by layer, or None if none has any to speak of."""
    errors = {
        target: (number % COLOURS, gate.layer_errors)
        for number, (target, gate) in enumerate(gates.items())
        if max(gate.layer_errors.values(), default=0) >= LEAST_ERROR
    }
    if not errors:
        return None
    layers = max((list(own) for _, own in errors.values()), key=len)
    ticks = _round_ticks(max(max(own.values()) for _, own in errors.values()))
    x, y = Scale(-0.5, len(layers) - 0.5, LEFT, RIGHT), Scale(0, ticks[-1], BOTTOM, TOP)
    lines = [
        {
            "target": target,
            "colour": colour,
            "points": [(x(n), y(own[name])) for n, name in enumerate(layers) if name in own],
        }
        for target, (colour, own) in errors.items()
    ]
    every = math.ceil(len(layers) / 7)
    shown = [n for n in range(len(layers)) if n == len(layers) - 1 or (n % every == 0 and n < len(layers) - every)]
    return _frame([(x(n), layers[n]) for n in shown], [(y(tick), f"{100 * tick:.3g}%") for tick in ticks]) | {
        "lines": lines
    }
