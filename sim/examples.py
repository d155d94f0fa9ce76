"""Models of the simulated robots: recorded and trained on first use, then cached."""

from pathlib import Path

from ood_monitor.model import save_model
from ood_monitor.utils import extras
from ood_monitor_sim.cache import get_cache_directory

# How many random-command transitions a RAC veto is trained on.
EXPLORATION_TRANSITION_COUNT = 200_000


def get_example_model_path(name: str) -> Path:
    """Return the cache path of the model for the robot `name`, which may not exist yet."""
    extras.require_extra("sim", "gymnasium", "pybullet", "torch", "sklearn", "scipy", "pywt")
    return get_cache_directory() / f"{name}.model"


def get_example_model(name: str) -> Path:
    """Return the path of the model for `ROBOTS[name]`, training it first if it isn't cached."""
    path = get_example_model_path(name)
    if not path.exists():
        # These take seconds to import, which a cached model doesn't need.
        from ood_monitor.training.train import train_model
        from ood_monitor_sim.recording import (
            record_exploration_runs,
            record_healthy_runs,
            record_perturbed_runs,
        )
        from ood_monitor_sim.robots import ROBOTS

        robot = ROBOTS[name]
        if robot.profile.veto.kind == "rac":
            # RAC is validated from recorded states, and can't recover from perturbed ones.
            runs = record_healthy_runs(robot)
            exploration = record_exploration_runs(robot, EXPLORATION_TRANSITION_COUNT)
        elif not robot.max_perturbation_steps:
            runs, exploration = record_healthy_runs(robot, robot.training_run_count), []
        else:
            runs, exploration = record_perturbed_runs(robot, robot.training_run_count), []
        save_model(train_model(robot.profile, runs, exploration), path)
    return path
