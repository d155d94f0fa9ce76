"""The reports' figures, as SVG data URIs. User-supplied names go in the page, never in a figure."""

import base64
import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ood_monitor.evaluation.labels import LabeledFault
from ood_monitor.evaluation.replay import ReplayResult
from ood_monitor.evaluation.trace import AlarmExcerpt, PlotTrace
from ood_monitor.protocol.alarm import WARNING_SCORE
from ood_monitor.signals.samples import FloatArray

FIGURE_WIDTH_INCHES = 10
ALARM_COLOR = "#c62828"
GAP_COLOR = "#9e9e9e"
VETO_COLOR = "#6a1b9a"
LIMIT_COLOR = "#ef6c00"
FAULT_COLOR = "#fbc02d"
# Red is reserved for alarms. These are CSS names too, so the page can color its caption to match.
COMMAND_COLORS = ("blue", "orange", "green", "purple", "brown", "grey", "olive", "teal")
# The half-width of the band around a prediction, in standard deviations.
BAND_STD_COUNT = 3


def plot_scores(replay: ReplayResult, trace: PlotTrace, faults: Sequence[LabeledFault]) -> str:
    """Return a data URI of a recording's score over time, with its faults, alarms and gaps."""
    axes = _create_axes(2.2)
    time = (np.arange(len(trace.peak_scores)) + 0.5) * trace.bin_seconds
    axes.plot(time, trace.peak_scores, "k", linewidth=1, label="score")
    _configure_score_axis(axes, trace.peak_scores)
    axes.axhline(WARNING_SCORE, color="k", linestyle=":", linewidth=1, label="warning threshold")
    end = max(replay.end_time, trace.bin_seconds)
    bands = [
        (
            "labelled fault",
            FAULT_COLOR,
            (0, 1),
            [(fault.onset, min(fault.end, end)) for fault in faults],
        ),
        ("alarm", ALARM_COLOR, (0, 1), [(alarm.time, alarm.end) for alarm in replay.alarms]),
        ("gap", GAP_COLOR, (0, 1), [(gap.time, gap.end) for gap in replay.gaps]),
        ("vetoed", VETO_COLOR, (0.96, 0.04), replay.vetoed.spans),
        ("limited", LIMIT_COLOR, (0.92, 0.04), replay.limited.spans),
    ]
    transform = axes.get_xaxis_transform()
    for label, color, y_range, spans in bands:
        if spans:
            bars = [
                (span_start, max(span_end - span_start, end / 500))
                for span_start, span_end in spans
            ]
            alpha = 0.25 if y_range[1] == 1 else 0.9
            axes.broken_barh(bars, y_range, transform=transform, fc=color, alpha=alpha, label=label)
    axes.set(xlim=(0, end), xlabel="seconds from the start")
    return _render_data_uri(axes)


def plot_signal(excerpt: AlarmExcerpt) -> str:
    """Return a data URI of the measured signal around an alarm, with its prediction band."""
    axes, half_width = _create_axes(2.2), BAND_STD_COUNT * excerpt.deviation
    time, expected = excerpt.time, excerpt.expected
    axes.plot(time, excerpt.measured, "k", linewidth=1.2, label="measured")
    axes.plot(time, expected, "C0", linewidth=1, label="expected")
    axes.fill_between(
        time, expected - half_width, expected + half_width, alpha=0.2, lw=0, label="usual error"
    )
    return _render_data_uri(_mark_alarm(axes, excerpt))


def plot_commands(excerpt: AlarmExcerpt) -> str:
    """Return a data URI of a plot of the first `len(COMMAND_COLORS)` commands around an alarm."""
    axes = _create_axes(1.4)
    for color, values in zip(COMMAND_COLORS, excerpt.commands.T, strict=False):
        axes.plot(excerpt.time, values, color=color, linewidth=1)
    axes.set_xlabel("seconds from the start", fontsize=8)
    return _render_data_uri(_mark_alarm(axes, excerpt))


def plot_block_peaks(peaks: FloatArray) -> str:
    """Return a data URI of each held-out block's maximum score, against the alarm threshold."""
    axes = _create_axes(2.6)
    axes.plot(np.arange(len(peaks)) + 1, peaks, "k.", label="highest score")
    _configure_score_axis(axes, peaks)
    axes.locator_params("x", integer=True)
    axes.set_xlabel("held-out block")
    return _render_data_uri(axes)


def _mark_alarm(axes: Axes, excerpt: AlarmExcerpt) -> Axes:
    """Shade from the alarm's onset to its time, draw a line at that time, and return `axes`."""
    alarm = excerpt.alarm
    onset = max(alarm.onset, excerpt.time[0])
    axes.axvspan(onset, alarm.time, color=ALARM_COLOR, alpha=0.1, linewidth=0, label="since onset")
    axes.axvline(alarm.time, color=ALARM_COLOR, linewidth=1, label="alarm")
    axes.margins(x=0)
    return axes


def _create_axes(height: float) -> Axes:
    """Return the axes of a new figure that is `height` inches tall."""
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, height))
    # Fixed margins, so that the plots on a page line up.
    axes = figure.add_axes((0.08, 0.45 / height, 0.76, 1 - 0.65 / height))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def _configure_score_axis(axes: Axes, scores: FloatArray) -> None:
    """Draw the alarm threshold, and make the y axis linear below it and logarithmic above."""
    max_score = np.max(scores, where=np.isfinite(scores), initial=1.0)
    axes.axhline(1, color="k", linestyle="--", linewidth=1, label="alarm threshold")
    axes.set_yscale("symlog", linthresh=1, linscale=2)
    axes.set(ylim=(0, 2.5 * min(max_score, 1e3)), ylabel="score")
    ticks = [tick for tick in (0, 0.5, 1, 2, 10, 100, 1000) if tick < 2.5 * max_score]
    axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])


def _render_data_uri(axes: Axes) -> str:
    """Add the legend, and return the figure as a base64 SVG data URI."""
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1.05), frameon=False, fontsize=8)
    image = io.BytesIO()
    # Text elements take a third of the size of glyph paths. A fixed salt makes ids reproducible.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ood_monitor"}):
        axes.figure.canvas.print_figure(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
