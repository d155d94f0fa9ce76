"""Trains one scenario group's model, and measures every detector on each of its scenarios."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.predictors.linear import Predictor
from ood_monitor.detection.signals import SignalPreprocessor
from ood_monitor.model import Model
from ood_monitor.profile.veto import VetoSettings
from ood_monitor.protocol.alarm import WARNING_SCORE
from ood_monitor.signals.samples import FloatArray, Samples
from ood_monitor.training.train import train_model
from ood_monitor_sim.anomalies import Anomaly
from ood_monitor_sim.anomalies.catalog import make_anomaly_factory
from ood_monitor_sim.anomalies.levels import EPISODE_STEPS
from ood_monitor_sim.benchmarks.scenarios import baselines, metrics
from ood_monitor_sim.benchmarks.scenarios.plan import EpisodeCounts, ScenarioGroup
from ood_monitor_sim.recording import iter_seeds, rollout
from ood_monitor_sim.robots import TASKS, Task

# The fraction of healthy episodes that may alarm, at which all detectors are compared.
FALSE_ALARM_RATE = 0.01
# An onset is at least this many steps from either end of an episode.
ONSET_MARGIN_STEPS = 5
# The monitor's own thresholds, which are not calibrated to that rate.
MONITOR_THRESHOLDS = {"alarm": 1.0, "warning": WARNING_SCORE}


class DetectorComparison:
    """Scores episodes causally with each of the compared detectors."""

    def __init__(self, model: Model, training_runs: Sequence[Samples]) -> None:
        self._monitor, self._detection = Monitor(model), model.detection
        # OCD's three statistics differ in scale, so each is divided by its healthy peak.
        peaks = [
            baselines.compute_ocd_statistics(self._compute_residuals(run)).max(axis=0)
            for run in training_runs
        ]
        self._ocd_scales = np.maximum(np.quantile(peaks, 1 - FALSE_ALARM_RATE, axis=0), 1e-9)

    def score_episodes(self, episodes: Sequence[Samples]) -> dict[str, list[FloatArray]]:
        """Return, for each detector, one array of shape (steps,) of scores for each episode."""
        episode_scores = [self._score_episode(episode) for episode in episodes]
        return {name: [scores[name] for scores in episode_scores] for name in episode_scores[0]}

    def _score_episode(self, episode: Samples) -> dict[str, FloatArray]:
        """Reset the monitor, and return each detector's scores, shape (steps,), for one episode."""
        self._monitor.reset()
        scores = self._monitor.assess(episode).scores
        residuals = self._compute_residuals(episode)
        return {
            **dict.fromkeys((*MONITOR_THRESHOLDS, "matched"), scores.max(axis=1)),
            **{name: scores[:, self._monitor.detectors.index(name)] for name in ("dexter", "pedm")},
            "ocd": (baselines.compute_ocd_statistics(residuals) / self._ocd_scales).max(axis=1),
            "chan": baselines.compute_chan_statistics(residuals).max(axis=1),
            "step": episode.number,
        }

    def _compute_residuals(self, episode: Samples) -> FloatArray:
        """Return the monitor's whitened one-step residuals, shape (steps, signals).

        OCD and Chan's statistic both assume white inputs.
        """
        signals = self._detection.signals
        inputs = SignalPreprocessor(signals)(episode)
        return Predictor(self._detection.predictor, signals)(inputs).whitened


def measure_group(group: ScenarioGroup, episode_counts: EpisodeCounts) -> list[dict[str, Any]]:
    """Train the group's model on simulated episodes, and return a JSON entry for each scenario.

    An entry has each detector's delay, detection rate, AUROC and false-alarm rate.
    """
    task = TASKS[group.task]
    seeds = iter_seeds(zlib.crc32(group.name.encode()))
    with task.make_env() as base_env:
        envs = [
            make_anomaly_factory(task, scenario.anomaly)(base_env) for scenario in group.scenarios
        ]
        training_runs = _record_healthy_episodes(task, envs[0], episode_counts.training, seeds)
        comparison = DetectorComparison(_train_detectors(task, training_runs), training_runs)
        calibration_scores = comparison.score_episodes(
            _record_healthy_episodes(task, envs[0], episode_counts.calibration, seeds)
        )
        thresholds = {
            name: metrics.compute_threshold(calibration_scores[name], FALSE_ALARM_RATE)
            for name in calibration_scores
        }
        thresholds |= MONITOR_THRESHOLDS
        healthy_scores = comparison.score_episodes(
            _record_healthy_episodes(task, envs[0], episode_counts.healthy, seeds)
        )
        false_alarm_rates = {
            name: metrics.compute_alarm_rate(healthy_scores[name], thresholds[name])
            for name in healthy_scores
        }
        results = []
        for scenario, env in zip(group.scenarios, envs, strict=True):
            episodes, onsets = _record_anomalous_episodes(
                task, env, episode_counts.anomalous, seeds
            )
            scores = comparison.score_episodes(episodes)
            detections = {
                name: metrics.compute_delay_and_detection_rate(
                    scores[name], onsets, thresholds[name]
                )
                for name in scores
            }
            results.append(
                {
                    "scenario": scenario.name,
                    "table": scenario.table,
                    "model": group.name,
                    "delay": {name: delay for name, (delay, _) in detections.items()},
                    "caught": {
                        name: detection_rate for name, (_, detection_rate) in detections.items()
                    },
                    "auroc": {name: metrics.compute_auroc(scores[name], onsets) for name in scores},
                    "false_alarms": false_alarm_rates,
                }
            )
    return results


def _train_detectors(task: Task, runs: Sequence[Samples]) -> Model:
    """Return a model without a veto, whose false-alarm budget is `FALSE_ALARM_RATE` an episode."""
    false_alarms_per_hour = FALSE_ALARM_RATE * 3600 * task.profile.rate / EPISODE_STEPS
    detection = task.profile.detection.model_copy(
        update={"false_alarms_per_hour": false_alarms_per_hour}
    )
    changes = {"detection": detection, "veto": VetoSettings(kind="none")}
    return train_model(task.profile.model_copy(update=changes), runs)


def _record_episode(task: Task, env: Anomaly, onset: int | None, seeds: Iterator[int]) -> Samples:
    """Return the samples of one episode that is anomalous from `onset`, or healthy if None.

    Sets `env.onset`, and consumes two of `seeds`.
    """
    env.onset = onset
    return rollout(
        env, task.controller(next(seeds)), task.profile, EPISODE_STEPS, next(seeds)
    ).samples


def _record_healthy_episodes(
    task: Task, env: Anomaly, count: int, seeds: Iterator[int]
) -> list[Samples]:
    """Return the samples of `count` episodes with no onset."""
    return [_record_episode(task, env, None, seeds) for _ in range(count)]


def _record_anomalous_episodes(
    task: Task, env: Anomaly, count: int, seeds: Iterator[int]
) -> tuple[list[Samples], list[int]]:
    """Return `count` episodes and their random onset steps, redrawing any that end before it."""
    rng = np.random.default_rng(next(seeds))
    episodes: list[Samples] = []
    onsets = []
    while len(episodes) < count:
        onset = int(
            rng.integers(ONSET_MARGIN_STEPS, EPISODE_STEPS - ONSET_MARGIN_STEPS, endpoint=True)
        )
        episode = _record_episode(task, env, onset, seeds)
        if len(episode) > onset:
            episodes.append(episode)
            onsets.append(onset)
    return episodes, onsets
