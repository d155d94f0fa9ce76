"""The simulated robots, each with its controllers and its profile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium

from ood_monitor.profile import Profile, load_profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor_sim.robots import base, cartpole, classic, reacher
from ood_monitor_sim.robots.bullet import BulletRobot

Policy = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Task:
    """An environment, with a factory that makes its controller from a seed for each episode.

    An observation starts with the profile's state channels.
    """

    name: str
    make_env: Callable[..., gymnasium.Env[Any, Any]]
    controller: Callable[[int], Policy]

    @property
    def profile_path(self) -> Path:
        """The path of the task's YAML profile."""
        return Path(__file__).with_name(f"{self.name}.yaml")

    @cached_property
    def profile(self) -> Profile:
        """The task's profile, loaded on first use."""
        return load_profile(self.profile_path)


@dataclass(frozen=True)
class Robot(Task):
    """A task with a PyBullet robot, which can fail irreversibly.

    `backup_controller` makes a second safe controller, which no training run uses.
    `reckless_policy` drives toward the failure that `failure_message` describes.

    The controller usually recovers from a saturated command held for `max_perturbation_steps`. If
    that is 0, the example model is trained on unperturbed runs. `training_run_count` is how many
    runs it is trained on.
    """

    make_env: type[BulletRobot]
    backup_controller: Callable[[int], Policy]
    reckless_policy: Policy
    failure_message: str
    max_perturbation_steps: int
    training_run_count: int


_BACKUP_BALANCE_OPTIONS: dict[str, Any] = {
    "gains": (0.3, 0.45, 5.0, 1.2),
    "dither_std": 0.0,
    "goal_range": 0.5,
}
_CARTPOLE = Robot(
    name="cartpole",
    make_env=cartpole.CartPole,
    controller=cartpole.BalanceController,
    backup_controller=partial(cartpole.BalanceController, **_BACKUP_BALANCE_OPTIONS),
    reckless_policy=cartpole.push_to_topple_pole,
    failure_message="the pole falls",
    max_perturbation_steps=4,
    training_run_count=24,
)
_CARTPOLE_RAC = replace(
    _CARTPOLE,
    name="cartpole_rac",
    controller=cartpole.TwoActionBalanceController,
    backup_controller=partial(cartpole.TwoActionBalanceController, **_BACKUP_BALANCE_OPTIONS),
)
_REACHER = Robot(
    name="reacher",
    make_env=reacher.Reacher,
    controller=reacher.ReachController,
    backup_controller=partial(
        reacher.ReachController,
        stiffness=(3.0, 2.0),
        damping=(0.9, 0.25),
        reference_gain=0.2,
        dither_std=0.0,
    ),
    reckless_policy=reacher.drive_toward_ball,
    failure_message="the ball falls",
    max_perturbation_steps=20,
    training_run_count=12,
)
_BASE = Robot(
    name="base",
    make_env=base.Base,
    controller=base.WaypointController,
    backup_controller=partial(base.WaypointController, heading_gain=1.5, pause_probability=0.001),
    reckless_policy=base.drive_forward_at_max_speed,
    failure_message="the base hits the fence",
    max_perturbation_steps=0,
    training_run_count=6,
)
ROBOTS = {robot.name: robot for robot in (_BASE, _CARTPOLE, _CARTPOLE_RAC, _REACHER)}
TASKS: dict[str, Task] = {
    **ROBOTS,
    "acrobot": Task("acrobot", classic.make_acrobot, lambda seed: classic.compute_swing_up_torque),
    "constant": Task("constant", classic.Constant, lambda seed: classic.get_empty_command),
}
