"""Training curves as inline SVG: a chart for each logged number, with a line for each run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from s2s.report.curves_data import AXES, Curve
from s2s.report.page import Html, element, markup

# Okabe and Ito's palette for colour-blind readers, with grey for its yellow and black.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c")
DASHES = ("none", "18 10", "4 8")
MAX_RUNS = len(COLOURS) * len(DASHES)
MAX_CHARTS = 48

_WIDTH, _HEIGHT = 1000, 620
_LEFT, _RIGHT, _TOP, _BOTTOM = 140, 955, 25, 555
_MARKED_POINTS = 40
_TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}

STYLE = """
.charts { display: none; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr));
  gap: 1rem; margin-top: .75rem; }
input:checked + label { font-weight: 600; }
label { margin: 0 1rem 0 .2rem; cursor: pointer; }
figure { margin: 0; padding: .5rem; border-radius: 6px; background: var(--panel); min-width: 0; }
figcaption { overflow-wrap: anywhere; }
svg text { fill: var(--muted); font-size: 32px; }
.grid { stroke: var(--line); stroke-width: 2; }
.band { opacity: .25; stroke-width: 4; stroke-linejoin: round; }
.key { width: 2rem; height: .6rem; margin-inline-end: .5rem; }
.legend { position: sticky; top: 0; padding: .4rem 0; background: var(--page); }
.legend > span { display: inline-block; margin-inline-end: 1.25rem; }
""" + "".join(f"#by-{axis}:checked ~ .{axis} {{ display: grid; }}\n" for axis in AXES)


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    start: int
    end: int
    logarithmic: bool = False

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        """Places on the chart. Values beyond its range lie on its edge."""
        points = np.append(np.clip(values, self.low, self.high), [self.low, self.high])
        points = np.log(points) if self.logarithmic else points
        share = (points[:-2] - points[-2]) / (points[-1] - points[-2])
        return np.rint(self.start + share * (self.end - self.start)).astype(int)

    def ticks(self) -> list[float]:
        """Three to seven round values."""
        if self.logarithmic:
            first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
            for factors, stride in [((1, 2, 5), 1), ((1, 3), 1), ((1,), 1 + (last - first) // 7)]:
                found = [
                    f * 10.0**power for power in range(first, last + 1, stride) for f in factors
                ]
                if len(found := [tick for tick in found if self.low <= tick <= self.high]) <= 7:
                    break
            return found
        unit = 10.0 ** math.floor(math.log10((self.high - self.low) / 7.5))
        gap = next(f * unit for f in (1, 2, 5, 10, 20) if f * unit >= (self.high - self.low) / 7.5)
        return [n * gap for n in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]


def swatch(number: int) -> Html:
    """A sample of the line of run `number`."""
    line = element("path", d="M0 15H100", stroke_width=10, **_pen(number))
    return element("svg", line, viewBox="0 0 100 30", class_="key", aria_hidden="true")


def charts(runs: Sequence[tuple[str, Mapping[str, Curve]]]) -> Html:
    """The curves of named runs, with buttons that choose the horizontal axis. Needs `STYLE`."""
    keys = sorted(dict.fromkeys(key for _, curves in runs for key in curves), key=_rank)
    varied = [key for key in keys if any(_is_ever_set(curves.get(key)) for _, curves in runs)]
    drawn, notes = varied[:MAX_CHARTS], []
    if zeros := [key for key in keys if key not in varied]:
        notes.append(f"Always 0: {', '.join(zeros[:MAX_CHARTS])}.")
    if left_out := len(varied) - len(drawn):
        notes.append(f"{left_out} more keys are not drawn; `s2s inspect RUN --rows` has them.")
    if any(curve.width > 1 for _, curves in runs for curve in curves.values()):
        notes.append("A line is the mean of neighbouring steps, and its band spans their values.")
    panels = {axis: [_figure(runs, key, axis) for key in drawn] for axis in AXES}
    axes = [axis for axis in AXES if any(panels[axis])]
    if not axes:
        return element("p", "Nothing has been logged yet.", class_="muted")
    legend = (element("span", swatch(number), name) for number, (name, _) in enumerate(runs))
    buttons = (
        (
            element("input", type="radio", name="axis", id=f"by-{axis}", checked=axis == axes[0]),
            element("label", "by", " time" if axis == "seconds" else f" {axis}", for_=f"by-{axis}"),
        )
        for axis in axes
    )
    return element(
        "section",
        element("div", legend, class_="legend"),
        buttons,
        (element("div", panels[axis], class_=f"charts {axis}") for axis in axes),
        element("p", " ".join(notes), class_="muted"),
    )


def _rank(key: str) -> tuple[bool, bool, bool]:
    """Validation and loss first, and the figures for single groups last."""
    return "/" in key, not key.startswith("valid"), "loss" not in key


def _is_ever_set(curve: Curve | None) -> bool:
    return curve is not None and bool(curve.low.any() or curve.high.any())


def _figure(runs: Sequence[tuple[str, Mapping[str, Curve]]], key: str, axis: str) -> Html | None:
    found = {
        number: curves[key]
        for number, (_, curves) in enumerate(runs)
        if key in curves and not np.isnan(curves[key].places(axis)).all()
    }
    if not found:
        return None
    end = max(np.nanmax(curve.places(axis)) for curve in found.values())
    units = _TIME_UNITS if axis == "seconds" else {axis: 1}
    label, unit = next((it for it in units.items() if end >= 3 * it[1]), (axis, 1))
    x = _Scale(0, 1.02 * max(end / unit, 1e-6), _LEFT, _RIGHT)
    y = _vertical_scale(list(found.values()))
    drawn = [_trace(n, runs[n][0], it, it.places(axis) / unit, x, y) for n, it in found.items()]
    bands, lines = zip(*drawn, strict=True)
    note = f" by {label}{', log scale' if y.logarithmic else ''}"
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return element(
        "figure",
        element("figcaption", element("b", key), element("span", note, class_="muted")),
        element("svg", _grid(x, y), bands, lines, viewBox=box, role="img", aria_label=key + note),
    )


def _vertical_scale(curves: list[Curve]) -> _Scale:
    """Logarithmic where the first steps or a spike would otherwise flatten all the rest."""
    low, high = min(it.low.min() for it in curves), max(it.high.max() for it in curves)
    middle = np.median(np.concatenate([curve.mean for curve in curves]))
    if low > 1e-100 and high > 5 * low and middle - low < (high - low) / 5:
        return _Scale(low / 1.05, high * 1.05, _BOTTOM, _TOP, logarithmic=True)
    margin = max((high - low) / 25, abs(high) / 1000, 1e-100)
    return _Scale(low - margin, high + margin, _BOTTOM, _TOP)


def _grid(x: _Scale, y: _Scale) -> Html:
    across = {int(y(tick)[0]): _short(tick) for tick in y.ticks()}
    down = {int(x(tick)[0]): _short(tick) for tick in x.ticks()}
    rules = [f"M{_LEFT} {at}H{_RIGHT}" for at in across] + [
        f"M{at} {_TOP}V{_BOTTOM}" for at in down
    ]
    return markup(
        element("path", d="".join(rules), class_="grid"),
        (
            element("text", text, x=_LEFT - 12, y=at + 11, text_anchor="end")
            for at, text in across.items()
        ),
        (
            element("text", text, x=at, y=_BOTTOM + 45, text_anchor="middle")
            for at, text in down.items()
        ),
    )


def _trace(
    number: int, name: str, curve: Curve, places: np.ndarray, x: _Scale, y: _Scale
) -> tuple[Html | None, Html]:
    """A run's band, if its points are means, and its line."""
    known, colour = ~np.isnan(places), _pen(number)["stroke"]
    across, values = x(places[known]), curve.mean[known]
    band = None
    if curve.width > 1:
        edges = y(np.append(curve.high[known], curve.low[known][::-1]))
        outline = _path(np.append(across, across[::-1]), edges)
        band = element("path", d=outline, fill=colour, stroke=colour, class_="band")
    line = element(
        "path",
        element("title", name),
        d=_path(across, y(values)),
        fill="none",
        stroke_width=5,
        stroke_linejoin="round",
        **_pen(number),
    )
    marked = zip(across, y(values), values, strict=True) if len(values) <= _MARKED_POINTS else ()
    marks = (
        element("circle", element("title", f"{value:.5g}"), cx=left, cy=top, r=8)
        for left, top, value in marked
    )
    return band, element("g", line, marks, fill=colour)


def _pen(number: int) -> dict[str, str]:
    dashes, colour = divmod(number, len(COLOURS))
    return {"stroke": COLOURS[colour], "stroke_dasharray": DASHES[dashes]}


def _path(across: np.ndarray, down: np.ndarray) -> str:
    """In relative moves, which take fewer digits."""
    moves = (f"{right} {lower}" for right, lower in np.diff([across, down]).T.tolist())
    return f"M{across[0]} {down[0]}l0 0 {' '.join(moves)}".replace(" -", "-")


def _short(value: float) -> str:
    for suffix, size in [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)]:
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.5g}{suffix}"
    if 0 < abs(value) < 1e-3:
        return np.format_float_scientific(value, precision=3, trim="-", exp_digits=1)
    return f"{value:.5g}"
