"""Renders a run as a GIF: the robot, beside a chart of its commands and scores."""

from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ood_monitor.protocol.alarm import WARNING_SCORE
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.utils.files import write_atomically
from ood_monitor_sim.robots import Robot
from ood_monitor_sim.robots.bullet import IMAGE_HEIGHT_PIXELS, IMAGE_WIDTH_PIXELS

STEPS_PER_FRAME = 5
CHART_WIDTH_PIXELS, DPI = 520, 80
# The plots' left and right edges, as fractions of the chart's width.
PLOT_LEFT, PLOT_RIGHT = 0.11, 0.985
LAST_FRAME_MILLISECONDS = 2500
PALETTE_COLOR_COUNT = 128
# The background color of each phase, by its title.
PHASE_COLORS = {
    "reckless driver": "#fdebd0",
    "AR noise": "#fcf3cf",
    "motor fault": "#f5b7b1",
    "contingency": "#d6eaf8",
}


def write_animation(
    robot: Robot, samples: Samples, scores: FloatArray, phase_titles: dict[int, str], path: Path
) -> None:
    """Write a GIF of the run to `path`.

    `scores` has each sample's highest score, shape (samples,). `phase_titles` maps the index of
    each phase's first sample to its title.
    """
    chart = _draw_chart(robot, samples, scores, phase_titles)
    frames = []
    with robot.make_env(render_mode="rgb_array") as env:
        env.reset(seed=0)
        for step in range(0, len(samples), STEPS_PER_FRAME):
            env.state = samples.state[step, : len(env.state)]
            frame = Image.new(
                "RGB", (IMAGE_WIDTH_PIXELS + CHART_WIDTH_PIXELS, IMAGE_HEIGHT_PIXELS), "white"
            )
            frame.paste(Image.fromarray(env.render()))
            visible_fraction = PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (
                step + STEPS_PER_FRAME
            ) / len(samples)
            frame.paste(
                chart.crop(
                    (0, 0, round(visible_fraction * CHART_WIDTH_PIXELS), IMAGE_HEIGHT_PIXELS)
                ),
                (IMAGE_WIDTH_PIXELS, 0),
            )
            frames.append(frame)
    # With one palette, each frame stores only what has changed.
    palette = frames[-1].quantize(PALETTE_COLOR_COUNT, Image.Quantize.MAXCOVERAGE)
    first_frame, *later_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    durations = [1000 * STEPS_PER_FRAME / robot.profile.rate] * len(later_frames) + [
        LAST_FRAME_MILLISECONDS
    ]
    with write_atomically(path) as temporary_path:
        first_frame.save(
            temporary_path,
            "GIF",
            save_all=True,
            append_images=later_frames,
            duration=durations,
            loop=0,
        )


def _draw_chart(
    robot: Robot, samples: Samples, scores: FloatArray, phase_titles: dict[int, str]
) -> Image.Image:
    """Return an image of the whole run's requested and applied commands, and its scores."""
    figure = Figure((CHART_WIDTH_PIXELS / DPI, IMAGE_HEIGHT_PIXELS / DPI), DPI)
    command_axes, score_axes = figure.subplots(2, sharex=True)
    figure.subplots_adjust(PLOT_LEFT, 0.1, PLOT_RIGHT, 0.83, hspace=0.12)
    rate = robot.profile.rate
    time = np.arange(len(samples)) / rate
    # Plot the command channel that the gate changed most before the last phase.
    channel = np.abs(samples.requested - samples.applied)[: max(phase_titles)].sum(axis=0).argmax()
    command_axes.plot(
        time, samples.requested[:, channel], color="#c0392b", linewidth=1, label="requested"
    )
    command_axes.plot(
        time, samples.applied[:, channel], color="#2466bf", linewidth=1, label="applied"
    )
    command_axes.set(ylabel="command", ylim=(-1.15, 1.15), xlim=(0, time[-1]))
    command_axes.legend(
        loc="lower left",
        fontsize=8,
        frameon=False,
        ncols=2,
        borderpad=0,
        columnspacing=0.8,
        handlelength=1,
    )
    score_axes.plot(time, scores.clip(max=1.9), color="black", linewidth=1)
    score_axes.axhline(1, color="#c0392b", linestyle="--", linewidth=1)
    score_axes.text(0.1, 1.08, "alarm threshold", color="#c0392b", fontsize=8)
    score_axes.axhline(WARNING_SCORE, color="#b7950b", linestyle=":", linewidth=1)
    score_axes.set(ylabel="score", ylim=(0, 2))
    score_axes.xaxis.set_major_formatter("{x:g} s")
    end_indices = [*list(phase_titles)[1:], len(samples)]
    for (start, title), end in zip(phase_titles.items(), end_indices, strict=True):
        for axes in (command_axes, score_axes):
            axes.axvspan(start / rate, end / rate, color=PHASE_COLORS.get(title, "white"), zorder=0)
        # The fault phase is too short for its title to fit on the same line as the others.
        title_y = 1.65 if title == "motor fault" else 1.25
        title_index, alignment = (
            (end, "right") if end == len(samples) else ((start + end) / 2, "center")
        )
        command_axes.text(title_index / rate, title_y, title, fontsize=9, ha=alignment)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
