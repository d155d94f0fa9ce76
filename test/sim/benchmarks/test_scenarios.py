import json
import math

import numpy as np
import pytest

from ood_monitor.cli import main
from ood_monitor_sim.benchmarks import scenarios
from ood_monitor_sim.benchmarks.scenarios import baselines, measure, metrics, plan


def test_threshold_gives_its_false_alarm_rate_on_held_out_episodes():
    calibration_scores, test_scores = np.random.default_rng(0).standard_normal((2, 5000, 20))
    rate = metrics.compute_alarm_rate(
        list(test_scores), metrics.compute_threshold(list(calibration_scores), 0.01)
    )
    assert rate == pytest.approx(0.01, abs=0.004)


def test_delay_excludes_misses_and_both_metrics_exclude_early_alarms():
    immediate, delayed, missed, early = np.array(
        [[0, 2, 0, 0], [0, 0, 0, 2], [0, 1, 1, 1], [2, 2, 2, 2]]
    )
    detections = metrics.compute_delay_and_detection_rate(
        [immediate, delayed, missed, early], [1] * 4, 1
    )
    assert detections == pytest.approx((2, 2 / 3))
    assert metrics.compute_delay_and_detection_rate([missed, early], [1] * 2, 1) == (None, 0)


def test_the_baselines_equal_their_definitions():
    values = np.random.default_rng(0).standard_normal((30, 3)) + 0.4
    tails = np.cumsum(values[::-1], axis=0)
    lengths = np.arange(1, 31)[:, None]
    sizes = [sign / math.sqrt(2**k * math.log2(6)) for k in range(3) for sign in (1, -1)]
    diagonal = max((size * (tails - size * lengths / 2)).max() for size in sizes)
    assert baselines.compute_ocd_statistics(values)[-1, 0] == pytest.approx(diagonal)

    def compute_mixture(sums):
        likelihood_ratios = baselines.CHAN_WEIGHT * np.exp(np.maximum(sums, 0) ** 2 / (4 * lengths))
        return np.log1p((likelihood_ratios - 1) / math.sqrt(3)).sum(axis=1).max()

    expected = np.array([compute_mixture(tails), compute_mixture(-tails)]) - compute_mixture(
        0 * tails
    )
    np.testing.assert_allclose(baselines.compute_chan_statistics(values)[-1], expected, atol=1e-9)


@pytest.mark.parametrize(
    "detector", [baselines.compute_ocd_statistics, baselines.compute_chan_statistics]
)
def test_baselines_are_causal_and_detect_a_mean_shift(detector):
    values = np.random.default_rng(0).standard_normal((150, 5))
    values[100:] -= 1
    scores = detector(values)
    np.testing.assert_array_equal(scores[:100], detector(values[:100]))
    assert scores[-1].max() > 3 * scores[:100].max()


def test_full_run_has_every_scenario_of_the_papers_tables():
    tables = [
        scenario.table for group in plan.build_groups(quick=False) for scenario in group.scenarios
    ]
    assert [tables.count(table) for table in (1, 2, 3, 4)] == [2, 18, 12, 20]
    quick_groups = plan.build_groups(quick=True)
    assert {scenario.table for group in quick_groups for scenario in group.scenarios} == set(tables)


def test_speedup_uses_only_delays_with_a_sufficient_detection_rate():
    def make_result(model, rate, **detections):
        detections = dict.fromkeys(scenarios.DETECTOR_HEADINGS, (0, None)) | detections
        return {
            "model": model,
            "caught": {name: caught for name, (caught, _) in detections.items()},
            "delay": {name: delay for name, (_, delay) in detections.items()},
            "auroc": dict.fromkeys(detections, 0.5),
            "false_alarms": dict.fromkeys(detections, rate),
        }

    summary = scenarios.summarize_results(
        [
            make_result("a", 0.01, matched=(1, 2), dexter=(0.9, 16), pedm=(0.1, 1)),
            make_result("a", 0.01, matched=(0.8, 10), dexter=(1, 30), pedm=(1, 5)),
            make_result("b", 0.03, matched=(0.6, 3)),
        ]
    )
    assert (summary["compared"], summary["speedup"]) == (2, pytest.approx(2))
    assert summary["caught"]["matched"] == pytest.approx(0.8)
    assert summary["false_alarms"]["alarm"] == pytest.approx(0.02)


def test_the_benchmark_measures_arts_and_resumes(capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = ["benchmark", "scenarios", "--quick", "--only", "arts*", "--jobs", "1"]
    assert main([*command, "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert [cell["scenario"] for cell in result["cells"]] == ["arts_lag1", "arts_lag2"]
    for cell in result["cells"]:
        caught, delay = cell["caught"], cell["delay"]
        assert caught["matched"] > 0.7 > max(caught["pedm"], caught["step"])
        assert caught["alarm"] <= caught["warning"] and delay["alarm"] > delay["warning"]
        assert cell["auroc"]["step"] > 0.7
        assert cell["false_alarms"]["alarm"] <= 0.05

    monkeypatch.delattr(measure, "measure_group")
    assert main(command) == 0
    assert f"| {caught['matched']:.0%}, {delay['matched']:.1f} " in capfd.readouterr().out


def test_glob_without_a_match_is_rejected(capfd):
    assert main(["benchmark", "scenarios", "--only", "walker*"]) == 1
    assert "no scenario matches walker*" in capfd.readouterr().err
