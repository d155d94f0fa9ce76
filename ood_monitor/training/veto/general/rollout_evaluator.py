"""Tests a veto in closed loop against adversaries, in a model fitted to held-out data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import RESTART_COLUMN, FloatArray, Samples
from ood_monitor.training.data.splitting import mark_restart
from ood_monitor.training.veto.chunks import WARM_UP_ROW_COUNT, compute_command_range, stack_lagged
from ood_monitor.training.veto.general.adversaries import Policy, make_adversary, make_random_policy
from ood_monitor.training.veto.general.dynamics import COMMAND, Dynamics
from ood_monitor.training.veto.general.refinement import estimate_noise, run_observer
from ood_monitor.training.veto.limits import StateLimits
from ood_monitor.veto import Veto
from ood_monitor.veto.interface import CommandValues
from ood_monitor.veto.reach_back import ReachBackVeto
from ood_monitor.veto.reach_back.clearance import update_clearance
from ood_monitor.veto.reach_back.context import ReachBackContext, set_command_limits
from ood_monitor.veto.reach_back.dynamics import advance_prediction, start_prediction
from ood_monitor.veto.reach_back.observer import update_estimate
from ood_monitor.veto.reach_back.recovery import constrain_command

# Six of each kind of adversary.
EPISODE_COUNT = 24
# The real actuators may be this much weaker or stronger than those of the held-out model.
ACTUATOR_GAINS = (1.0, 0.9, 1.1)
# The probability that a command acts one sample later than the veto assumes.
LATE_COMMAND_PROBABILITY = 0.05
# Replayed prediction errors are clipped to this many standard deviations, to exclude glitches.
MAX_NOISE_DEVIATIONS = 5


@dataclass(frozen=True)
class RolloutSummary:
    """The result of some episodes. `min_clearance` has one value per limit, negative if crossed."""

    episode_count: int
    safe_episode_count: int
    min_clearance: FloatArray

    def keeps_clearance(self, clearance: FloatArray | float = 0.0) -> bool:
        """Return whether at least half of the episodes ran, and all kept that clearance."""
        has_enough_episodes = self.episode_count >= EPISODE_COUNT / 2
        return bool((self.min_clearance >= clearance).all()) and has_enough_episodes


class RolloutEvaluator:
    """Simulates a model fitted to held-out chunks, with its prediction errors on them as noise."""

    def __init__(
        self,
        dynamics: Dynamics,
        chunks: Sequence[Samples],
        limits: StateLimits,
        profile: Profile,
        episode_steps: int,
    ) -> None:
        self._dynamics, self._chunks, self._limits = dynamics, chunks, limits
        self._profile, self._episode_steps = profile, episode_steps
        errors = stack_lagged(run_observer(dynamics, chunks).errors, 0)
        max_error = MAX_NOISE_DEVIATIONS * estimate_noise(errors)
        self._noise = np.clip(errors, -max_error, max_error)
        self._low, self._high = compute_command_range(profile, chunks)

    def run_adversarial(self, veto: Veto | None, seed: int = 0) -> RolloutSummary:
        """Return the result of episodes in which an adversary takes over from a healthy state.

        With a `veto`, they end at the first that crosses a limit. Episodes whose first state
        reach-back already considers unsafe are not counted.
        """
        clearances = self._iter_adversarial_clearances(veto, np.random.default_rng(seed))
        return _summarize_episodes(clearances, stop_at_failure=veto is not None)

    def run_random(
        self, veto: Veto | None, episodes: Sequence[Samples], seed: int = 0
    ) -> RolloutSummary:
        """Return the result of random commands, from the initial states of recorded `episodes`."""
        clearances = self._iter_random_clearances(veto, episodes, np.random.default_rng(seed))
        return _summarize_episodes(clearances, stop_at_failure=veto is not None)

    def _iter_random_clearances(
        self, veto: Veto | None, episodes: Sequence[Samples], random: np.random.Generator
    ) -> Iterator[FloatArray]:
        """Yield each limit's minimum clearance, for each episode of random commands."""
        policy = make_random_policy(self._low, self._high, random)
        for index in random.integers(len(episodes), size=EPISODE_COUNT):
            plant, warm_up = self._make_plant(1.0), episodes[index][:1]
            steps = self._simulate_episode(plant, veto, policy, warm_up, random)
            yield np.array([clearance for clearance, _ in steps]).min(axis=0)

    def _iter_adversarial_clearances(
        self, veto: Veto | None, random: np.random.Generator
    ) -> Iterator[FloatArray]:
        """Simulate EPISODE_COUNT adversarial episodes; yield each limit's minimum clearance.

        An episode is skipped if `veto` is a ReachBackVeto with no safe command at the first step.
        """
        for episode in range(EPISODE_COUNT):
            chunk = self._chunks[int(random.integers(len(self._chunks)))]
            start = int(random.integers(len(chunk) - WARM_UP_ROW_COUNT))
            plant = self._make_plant(ACTUATOR_GAINS[episode % len(ACTUATOR_GAINS)])
            policy = make_adversary(episode, plant, self._low, self._high, random)
            warm_up = chunk[start : start + WARM_UP_ROW_COUNT]
            steps = self._simulate_episode(plant, veto, policy, warm_up, random)
            first_clearance, is_safe = next(steps)
            if is_safe or not isinstance(veto, ReachBackVeto):
                yield np.min([first_clearance, *(clearance for clearance, _ in steps)], axis=0)

    def _make_plant(self, actuator_gain: float) -> ReachBackContext:
        """Return the simulated robot, with no reserves and its commands' effects scaled."""
        dynamics, plant = self._dynamics, self._dynamics.make_context()
        parameters, reserves = plant.parameters, np.zeros(len(self._limits.regions))
        self._limits.write_parameters(parameters, dynamics.columns, reserves)
        fill_prefix(parameters.recorded_low, self._low)
        fill_prefix(parameters.recorded_high, self._high)
        set_command_limits(plant, self._profile)
        # Scaling a command whose range isn't centered on zero would move its set point instead.
        if np.allclose(self._low, -self._high):
            has_command = [
                any(factor.variable.role == COMMAND for factor in term)
                for _, term in dynamics.weights
            ]
            parameters.term_weights[0, np.flatnonzero(has_command)] *= actuator_gain
        return plant

    def _simulate_episode(
        self,
        plant: ReachBackContext,
        veto: Veto | None,
        policy: Policy,
        warm_up: Samples,
        random: np.random.Generator,
    ) -> Iterator[tuple[FloatArray, bool]]:
        """Simulate `policy` on `plant` through `veto`, starting after the samples `warm_up`.

        Yields each step's clearance from each limit, and whether the veto had a safe command. Ends
        once a limit is crossed, or at the episode's length.
        """
        warm_up, is_safe = mark_restart(warm_up), True
        for row in range(len(warm_up)):
            update_estimate(plant, warm_up.state[row], warm_up.applied[row], row == 0)
        sample, columns = warm_up[-1:], self._dynamics.columns
        state, applied = sample.state[0], sample.applied[0]
        predicted = plant.workspace.predicted[: len(columns)]
        max_step = plant.command_limits.max_step[: len(applied)]
        limit_count = plant.parameters.bound_count + plant.parameters.zone_count
        clearances = plant.workspace.min_clearance[:limit_count]
        noise_offset = random.integers(len(self._noise))
        for step in range(self._episode_steps):
            low = np.clip(applied - max_step, self._low, self._high)
            high = np.clip(applied + max_step, self._low, self._high)
            command: CommandValues = [
                constrain_command(plant, axis, target, low[axis], high[axis])
                for axis, target in enumerate(policy(step))
            ]
            if veto:
                veto.observe(sample if step else warm_up)
                command, _, _, is_safe = veto.filter(command, low, high)
            acting = np.array(applied if random.random() < LATE_COMMAND_PROBABILITY else command)
            applied[:], sample.rows[0, RESTART_COLUMN] = command, 0
            start_prediction(plant, acting)
            advance_prediction(plant, 0)
            state[columns] = predicted + self._noise[(noise_offset + step) % len(self._noise)]
            update_estimate(plant, state, acting, False)
            # The noisy measurement is judged, since the truth may be that far from the estimate.
            predicted[:] = state[columns]
            clearances[:] = np.inf if np.isfinite(state).all() else -1.0
            update_clearance(plant)
            yield clearances.copy(), is_safe
            if clearances.min() < 0:
                return


def _summarize_episodes(clearances: Iterator[FloatArray], stop_at_failure: bool) -> RolloutSummary:
    """Return a summary of the episodes' minimum clearances, optionally up to the first failure."""
    episodes = []
    for clearance in clearances:
        episodes.append(clearance)
        if stop_at_failure and clearance.min() < 0:
            break
    return RolloutSummary(
        episode_count=len(episodes),
        safe_episode_count=sum(bool(clearance.min() >= 0) for clearance in episodes),
        min_clearance=np.min(episodes or [-np.ones(1)], axis=0),
    )
