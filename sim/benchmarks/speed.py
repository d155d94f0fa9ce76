"""Time the detectors and the gate against their library baselines, in one run."""

import argparse
import itertools
import math
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ood_monitor.detection.features import default_settings
from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.predictors.pedm import Pedm
from ood_monitor.detection.signals import SignalPreprocessor
from ood_monitor.detection.statistics.dexter import Dexter
from ood_monitor.detection.statistics.dexter.forest import WINDOWS_PER_TREE
from ood_monitor.errors import InputError
from ood_monitor.evaluation.replay import replay_recording
from ood_monitor.model import Model
from ood_monitor.signals.samples import Samples
from ood_monitor.training.detectors.dexter import draw_windows
from ood_monitor.training.train import train_model
from ood_monitor.utils.extras import require_extra
from ood_monitor.utils.progress import track_progress
from ood_monitor_sim.benchmarks.speed_baselines import StockDexter
from ood_monitor_sim.benchmarks.speed_data import RATE_HZ, make_plant_profile, simulate_plant

# The reported time is the median over this many rounds.
ROUND_COUNT = 7
STEPS_PER_ROUND = 400
# Each speedup: its JSON key, the implementation, its baseline, and its label in the table.
SPEEDUPS = (
    ("dexter_speedup", "dexter", "stock_dexter", "DEXTER / stock tsfresh and scikit-learn"),
    ("dexter_same_features_speedup", "dexter", "stock_same", "  / stock, same features only"),
    ("pedm_speedup", "pedm", "torch_pedm", "PEDM / torch, 1,000 particles"),
    ("pedm_shared_passes_speedup", "pedm", "torch_shared", "  / torch, one pass a member"),
    ("monitor_speedup", "monitor", "stock_dexter", "whole monitor / stock DEXTER"),
)
# By the prefix of their JSON keys: the robot, whether one core is kept busy, and the label.
LATENCY_CASES = {
    "": ("reacher", False, "an arm"),
    "base_": ("base", False, "a base"),
    "busy_": ("base", True, "a base with one core busy"),
}

# Scores the sample with the given index.
SampleScorer = Callable[[int], object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the speed benchmark's options to `parser`."""
    parser.add_argument("--channels", type=int, default=17, help="default: %(default)s")
    parser.add_argument(
        "--minutes", type=float, default=10, help="of data to train on and replay; default: 10"
    )
    parser.add_argument("--no-gate", action="store_true", help="skip the part that needs ROS")


def run(options: argparse.Namespace) -> dict[str, Any]:
    """Time training, scoring, replay and the gate's latency, and return JSON data."""
    if not (1 <= options.channels <= 256 and 0.5 <= options.minutes <= 6000):
        raise InputError("--channels must be from 1 to 256, and --minutes from 0.5 to 6000")
    if not options.no_gate:
        require_extra("ros", "rclpy")
    profile = make_plant_profile(options.channels)
    training_run, test_run = (
        simulate_plant(profile, 60 * options.minutes, seed) for seed in range(2)
    )
    start_time = time.perf_counter()
    model = train_model(profile, [training_run])
    result = {
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "channels": options.channels,
        "minutes": options.minutes,
        "train_seconds": time.perf_counter() - start_time,
        **measure_step_times(model, test_run),
        "replay_realtime": measure_replay_speed(model, test_run),
    }
    if not options.no_gate:
        from ood_monitor_sim.benchmarks.latency import measure_latency

        try:
            for prefix, (robot_name, cpu_load, _) in LATENCY_CASES.items():
                result |= {
                    prefix + key: value
                    for key, value in measure_latency(robot_name, cpu_load).items()
                }
        except InputError as error:
            # Keep the other results, which took a minute and are still valid.
            result["gate_error"] = str(error)
    return result


def measure_step_times(
    model: Model, samples: Samples, round_count: int = ROUND_COUNT
) -> dict[str, Any]:
    """Return each implementation's median CPU microseconds per sample, and the `SPEEDUPS` ratios.

    Every implementation runs in each round, so a change in CPU load affects all of them equally.
    """
    scorers = _build_scorers(model, samples)
    first_index = model.profile.detection.window
    timings: dict[str, list[float]] = {name: [] for name in scorers}
    for round_index in track_progress(range(round_count), "timing"):
        start = first_index + round_index * STEPS_PER_ROUND % (
            len(samples) - STEPS_PER_ROUND - first_index
        )
        for name, score_sample in scorers.items():
            count = 1 if name.startswith("stock") else STEPS_PER_ROUND
            timings[name].append(_measure_mean_seconds(score_sample, range(start, start + count)))
    seconds = {name: statistics.median(times) for name, times in timings.items()}
    return {
        **{
            key: seconds[baseline] / seconds[implementation]
            for key, implementation, baseline, _ in SPEEDUPS
            if baseline in seconds
        },
        "step_us": {name: 1e6 * value for name, value in seconds.items()},
    }


def measure_replay_speed(model: Model, samples: Samples) -> float:
    """Return the replay speed as a multiple of real time, including reading a CSV file."""
    header = ",".join(["time", *model.profile.state, *model.profile.command])
    # A CSV row holds the command that follows its state, and a sample the one before it.
    table = np.column_stack([samples.time, samples.state, np.roll(samples.applied, -1, axis=0)])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "run.csv"
        # The short first pass loads the kernels.
        for rows in (table[:100], table):
            np.savetxt(path, rows, "%.9g", ",", header=header, comments="")
            start_time = time.perf_counter()
            replay = replay_recording(model, path)
            elapsed = time.perf_counter() - start_time
    if replay.error:
        raise InputError(replay.error)
    return replay.sample_count / RATE_HZ / elapsed


def render(result: dict[str, Any]) -> str:
    """Return the result of `run` as a plain-text table."""
    step_us = result["step_us"]
    lines = [
        f"{result['channels']} channels at {RATE_HZ} Hz; {result['machine']}",
        f"{'one step / against':42}{'ours, us':>10}{'theirs, us':>12}{'faster':>10}",
        *(
            f"{label:42}{step_us[implementation]:10,.1f}{step_us[baseline]:12,.0f}{result[key]:9,.0f}x"
            for key, implementation, baseline, label in SPEEDUPS
            if key in result
        ),
        f"training on {result['minutes']:g} minutes: {result['train_seconds']:.1f} s",
        f"replay from CSV: {result['replay_realtime']:,.0f}x real time",
    ]
    for (prefix, (_, _, label)), suffix in itertools.product(LATENCY_CASES.items(), ("", "_later")):
        p50_ratio, p99_ratio = (
            result.get(f"{prefix}gate_p{percentile}_ratio{suffix}") for percentile in (50, 99)
        )
        if p50_ratio:
            command_timing = "2 ms after" if suffix else "right behind"
            lines.append(
                f"gate / bare relay, on {label}, {command_timing} the state: "
                f"{p50_ratio:.2f}x at the median, {p99_ratio:.2f}x at the 99th percentile"
            )
    if "gate_error" in result:
        lines.append(result["gate_error"])
    return "\n".join(lines)


def _build_scorers(model: Model, samples: Samples) -> dict[str, SampleScorer]:
    """Return, by name, warmed-up functions that each score one sample by its index, as if live."""
    detection = model.detection
    assert detection.dexter and detection.pedm, "the model needs both DEXTER and PEDM"
    inputs = SignalPreprocessor(detection.signals)(samples)
    window, state, applied = model.profile.detection.window, inputs.signals, inputs.commands
    # With fewer windows, the stock forest's trees would be shallower than ours.
    windows = draw_windows([state], window, math.ceil(WINDOWS_PER_TREE / state.shape[1]))
    stock = StockDexter(windows)
    stock_same_features = StockDexter(windows, default_settings(window))
    dexter, pedm, monitor = Dexter(detection.dexter), Pedm(detection.pedm), Monitor(model)
    no_restart = np.zeros(1, bool)
    scorers: dict[str, SampleScorer] = {
        "dexter": lambda index: dexter.score(state[index : index + 1], no_restart),
        "pedm": lambda index: pedm.score(
            state[index : index + 1], applied[index : index + 1], no_restart
        ),
        "monitor": lambda index: monitor.assess(samples[index : index + 1]),
        "stock_dexter": lambda index: stock.score(state[index + 1 - window : index + 1]),
        "stock_same": lambda index: stock_same_features.score(
            state[index + 1 - window : index + 1]
        ),
    }
    if find_spec("torch"):
        from ood_monitor_sim.benchmarks.speed_torch import TorchPedm

        torch_published, torch_shared = (
            TorchPedm(detection.pedm, shared_passes) for shared_passes in (False, True)
        )
        scorers["torch_pedm"] = lambda index: torch_published.score(
            state[index - 1], applied[index], state[index]
        )
        scorers["torch_shared"] = lambda index: torch_shared.score(
            state[index - 1], applied[index], state[index]
        )
    for name, index in itertools.product(scorers, range(window)):
        if not name.startswith("stock"):
            scorers[name](index)
    return scorers


def _measure_mean_seconds(score_sample: SampleScorer, indices: range) -> float:
    """Return the mean CPU seconds of `score_sample` over `indices`.

    Unlike wall time, CPU time is not inflated by other processes.
    """
    start_time = time.process_time()
    for index in indices:
        score_sample(index)
    return (time.process_time() - start_time) / len(indices)
