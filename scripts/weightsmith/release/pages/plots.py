"""The geometry of the report's two plots. The template draws them as SVG."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from weightsmith.base.errors import readable_size
from weightsmith.base.jsonfiles import Json
from weightsmith.records.evaluation import Evaluation

LEFT, RIGHT, TOP, BOTTOM, WIDTH = 64, 500, 16, 252, 530
# A loss below this is float32's own noise, and would squeeze the rest of the plot.
LEAST_KL = 1e-5
LEAST_ERROR = 1e-4
LINE_HEIGHT, LETTER_WIDTH = 13, 6.6
COLOURS = 8


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        """Returns the coordinate at which a value is drawn."""
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def _round_ticks(most: float) -> list[float]:
    unit = 10 ** math.floor(math.log10(most / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _frame(x_ticks: list[tuple[float, str]], y_ticks: list[tuple[float, str]]) -> Json:
    return {"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM, "x_ticks": x_ticks, "y_ticks": y_ticks}


def size_against_loss(gates: Mapping[str, Evaluation]) -> Json | None:
    """Returns the plot of size against mean KL, or None if nothing was measured. It takes eval.json by target."""
    measured = {
        target: (number % COLOURS, gate.quality["size_bytes"], math.log10(max(gate.quality["mean_kl"], LEAST_KL)))
        for number, (target, gate) in enumerate(gates.items())
        if "mean_kl" in gate.quality
    }
    if not measured:
        return None
    _, sizes, losses = zip(*measured.values(), strict=True)
    size_ticks, decades = _round_ticks(max(sizes)), range(math.floor(min(losses)), math.floor(max(losses)) + 2)
    x, y = Scale(0, size_ticks[-1], LEFT, RIGHT), Scale(decades[0], decades[-1], BOTTOM - 14, TOP)
    points: list[Json] = []
    dots = [{"start": x(size) - 5, "end": x(size) + 5, "line": y(loss) + 4} for _, size, loss in measured.values()]
    for target, (colour, size, loss) in sorted(measured.items(), key=lambda item: item[1][2]):
        width = LETTER_WIDTH * len(target)
        start = x(size) + 9 if x(size) + 9 + width <= WIDTH else x(size) - 9 - width
        label = {"start": start, "end": start + width, "line": y(loss) + 4}
        while any(_collide(label, point) for point in (*dots, *points)):
            label["line"] -= LINE_HEIGHT
        points.append({"target": target, "colour": colour, "x": x(size), "y": y(loss), **label})
    y_ticks = [(y(power), _loss_label(10.0**power)) for power in decades]
    x_ticks = [(x(size), readable_size(size).replace(".0", "") if size else "0") for size in size_ticks]
    return _frame(x_ticks, y_ticks) | {"points": points}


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
