"""Figures 2 and 3 of Boult et al.: agents that assume one world, evaluated in another."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ood_monitor.utils.files import write_atomically
from ood_monitor_sim.benchmarks.novelty.measures import compute_dissimilarity, compute_mean_reward
from ood_monitor_sim.benchmarks.novelty.world import NOMINAL_WORLD, Agent, simulate_episodes

# The values of each swept parameter, in newtons.
SWEEPS = {
    "push_force": (0.3, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000),
    "side_force": (-12, -9, -6, -3, -1, 0, 1, 3, 6, 9, 12),
}
TITLES = {
    "dissimilarity": "Dissimilarity of expected and observed states (white is 0)",
    "reward": "Average reward of the look-ahead agent",
}


def sweep_parameter(parameter: str) -> dict[str, Any]:
    """Return the swept `values` of a `World` parameter, and grids of dissimilarity and reward.

    A grid has a row for each value that the agent assumes, and a column for each true value.
    """
    values = np.array(SWEEPS[parameter], dtype=np.float64)
    changes: list[dict[str, Any]] = [
        {parameter: values[:, None, None]},
        {parameter: values[:, None]},
    ]
    assumed_world, actual_world = (replace(NOMINAL_WORLD, **change) for change in changes)
    trajectories = simulate_episodes(
        actual_world, Agent(assumed_world), grid_shape=(len(values), len(values))
    )
    return {
        "values": values.tolist(),
        "dissimilarity": compute_dissimilarity(
            assumed_world, trajectories.observations, trajectories
        ).tolist(),
        "reward": compute_mean_reward(trajectories.states).tolist(),
    }


def draw_sweeps(sweeps: dict[str, dict[str, Any]], measure: str, path: Path) -> None:
    """Write a PNG to `path` with a heat map of `measure` for each of the two sweeps."""
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    figure.suptitle(TITLES[measure])
    for axes, (parameter, grids) in zip(figure.subplots(1, 2), sweeps.items(), strict=True):
        color_norm = Normalize(0, 1) if measure == "reward" else LogNorm()
        figure.colorbar(axes.imshow(grids[measure], norm=color_norm, origin="lower"))
        ticks = range(len(grids["values"])), [f"{value:g}" for value in grids["values"]]
        axes.set_xticks(*ticks, fontsize=8)
        axes.set_yticks(*ticks, fontsize=8)
        name = parameter.replace("_", " ")
        axes.set(xlabel=f"{name} in the world (N)", ylabel=f"{name} that the agent assumes (N)")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=90)
