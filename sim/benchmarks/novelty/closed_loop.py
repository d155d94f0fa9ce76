"""The monitor and the gate in the loop with the PyBullet cartpole, on simulated time."""

from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from ood_monitor.api import Alarm, Guard, Mode
from ood_monitor.model import Model, apply_profile
from ood_monitor.signals.samples import FloatArray
from ood_monitor.utils.progress import track_progress
from ood_monitor_sim.benchmarks.novelty.faults import FAULTS_BY_ORIGIN, PHYSICS_CHANGES, Fault
from ood_monitor_sim.recording import iter_seeds
from ood_monitor_sim.robots import ROBOTS

ROBOT = ROBOTS["cartpole"]
# The step at which the fault starts.
ONSET_STEP = 100
# A gravity change is observable only while the pole leans, which is rare under a good controller,
# so runs are long.
RUN_STEPS = ONSET_STEP + 1500

# Takes the observation and the controller's command. Gives the command to apply, or None to stop.
CommandHook = Callable[[FloatArray, FloatArray], FloatArray | None]


class GuardedRun:
    """The guard of one run. `first_alert` is its first warning or alarm."""

    def __init__(self, model: Model, seed: int) -> None:
        self.guard = Guard(model)
        self.first_alert: Alarm | None = None
        self._backup_controller = ROBOT.backup_controller(seed)
        self._times = (step / model.profile.rate for step in count())

    @property
    def has_false_alarm(self) -> bool:
        """Whether there was a warning or an alarm before the fault started."""
        return self.first_alert is not None and self.first_alert.sample <= ONSET_STEP

    def filter_command(self, observation: FloatArray, command: FloatArray) -> FloatArray:
        """Step the guard with `observation`, and return the command that replaces `command`.

        Also advances simulated time, sends the backup controller's command, and sets `first_alert`.
        Raises RuntimeError if the gate latches with no alert.
        """
        now = next(self._times)
        step = self.guard.step(observation.tolist(), now)
        self.first_alert = self.first_alert or step.alarm or step.warning
        if step.mode is Mode.LATCHED and not self.first_alert:
            raise RuntimeError(f"the gate latched with no alarm: {step.cause}")
        self.guard.backup(self._backup_controller(observation), now)
        return np.array(self.guard.filter(command, now))

    def filter_until_alert(self, observation: FloatArray, command: FloatArray) -> FloatArray | None:
        """Return the guard's command like `filter_command`, or None after the first alert."""
        applied = self.filter_command(observation, command)
        return None if self.first_alert else applied


def run_with_fault(
    fault: Fault, seed: int, command_hook: CommandHook = lambda _, command: command
) -> bool:
    """Run the controller with `fault` from `ONSET_STEP`, and return whether the cartpole failed.

    `command_hook(observation, command)` returns the command to apply, or None to end the run.
    """
    controller = ROBOT.controller(seed)
    with ROBOT.make_env() as base_env:
        env: Any = base_env
        observation, _ = env.reset(seed=seed + 1)
        for step in range(RUN_STEPS):
            if step == ONSET_STEP:
                env = fault(env)
            command = command_hook(observation, controller(observation))
            if command is None:
                break
            observation, _, failed, _, _ = env.step(command)
            if failed:
                return True
    return False


def measure_responses(model: Model, run_count: int) -> dict[str, Any]:
    """Run each physics change and fault `run_count` times under the guard, and count the outcomes.

    "harm" and "origin" are confusion matrices. "changes" and "faults" have the counts by name, and
    "delays" each change's detection delays in seconds.
    """
    guard_settings = model.profile.guard.model_copy(update={"novelty": "cautious"})
    model = apply_profile(model, model.profile.model_copy(update={"guard": guard_settings}))
    seeds = iter_seeds(6)

    def start_run() -> tuple[int, GuardedRun]:
        """Return the next run's seed and a new guard for it."""
        # A run uses `seed` and `seed + 1`.
        seed, _ = next(seeds), next(seeds)
        return seed, GuardedRun(model, seed)

    harm_matrix = _make_confusion_matrix(("harmless", "harmful"))
    change_outcomes: dict[str, Counter[str]] = {name: Counter() for name in PHYSICS_CHANGES}
    delays: dict[str, list[float]] = {name: [] for name in PHYSICS_CHANGES}
    for name in track_progress(list(PHYSICS_CHANGES) * run_count, "changes"):
        seed, guarded_run = start_run()
        true_label = "harmful" if run_with_fault(PHYSICS_CHANGES[name], seed) else "harmless"
        failed = run_with_fault(PHYSICS_CHANGES[name], seed, guarded_run.filter_command)
        outcome = guarded_run.guard.mode.value
        if failed:
            outcome = "latched, fell" if guarded_run.guard.mode is Mode.LATCHED else "fell"
        outcome = "warned" if outcome == "active" and guarded_run.first_alert else outcome
        outcome = "false alarm" if guarded_run.has_false_alarm else outcome
        harm_matrix[true_label][outcome] += 1
        change_outcomes[name].update([true_label, outcome])
        if guarded_run.first_alert and not guarded_run.has_false_alarm:
            delays[name].append((guarded_run.first_alert.sample - ONSET_STEP) / model.profile.rate)

    origin_matrix = _make_confusion_matrix(tuple(FAULTS_BY_ORIGIN))
    fault_outcomes: dict[str, Counter[str]] = {}
    trials = [
        (true_label, name)
        for true_label in FAULTS_BY_ORIGIN
        for name in FAULTS_BY_ORIGIN[true_label]
    ]
    for true_label, name in track_progress(trials * run_count, "faults"):
        seed, guarded_run = start_run()
        run_with_fault(FAULTS_BY_ORIGIN[true_label][name], seed, guarded_run.filter_until_alert)
        outcome = guarded_run.first_alert.origin if guarded_run.first_alert else "missed"
        outcome = "false alarm" if guarded_run.has_false_alarm else outcome
        origin_matrix[true_label][outcome] += 1
        fault_outcomes.setdefault(name, Counter())[outcome] += 1
    return {
        "harm": harm_matrix,
        "changes": change_outcomes,
        "delays": delays,
        "origin": origin_matrix,
        "faults": fault_outcomes,
    }


def _make_confusion_matrix(true_labels: tuple[str, ...]) -> dict[str, Counter[str]]:
    """Return an empty confusion matrix: a counter of outcomes for each true label."""
    return {true_label: Counter() for true_label in true_labels}
