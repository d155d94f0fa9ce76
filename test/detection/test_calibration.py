from dataclasses import replace

import numpy as np
import pytest

from ood_monitor.detection.calibration import (
    HealthyPeaks,
    compute_held_out_scores,
    compute_thresholds,
    estimate_tail_thresholds,
)
from ood_monitor.model.statistic_config import Kernel, Source, StatisticConfig, list_columns
from ood_monitor.training.calibration.fault_injection import (
    allocate_budget_by_faults,
    allocate_budget_evenly,
)
from ood_monitor.training.calibration.suspects import find_suspects
from ood_monitor.utils.false_alarm_rate import assess_budget

LARGE = StatisticConfig(
    name="large",
    change="offset",
    kernel=Kernel.AVERAGE,
    source=Source.RESPONSE,
    window_seconds=1,
    noise_floor=0.1,
)
FAINT = replace(
    LARGE,
    name="faint",
    change="correlated",
    kernel=Kernel.CUSUM,
    source=Source.WHITENED,
    warns_only=True,
)
COLUMNS = list_columns([LARGE, FAINT], 5)
BUDGET_FRACTIONS = allocate_budget_evenly(COLUMNS)
WARNING, ALARM = 0, 1


def draw_block_peaks(block_count, seed):
    """Return Gumbel-distributed healthy peaks, on another scale in block_peaks column."""
    scales = np.linspace(1, 50, len(COLUMNS))
    return np.random.default_rng(seed).gumbel(4, 0.5, (block_count, len(COLUMNS))) * scales


def make_peaks(held_out, hours=1.0, **overrides):
    """Return HealthyPeaks for `held_out`, with zeros for the fields that aren't given."""
    defaults = {
        "disturbed": np.zeros(10),
        "harmless": np.zeros(10),
        "unexplored": np.zeros(10, bool),
    }
    return HealthyPeaks(held_out=held_out, hours=hours, **defaults | overrides)


@pytest.mark.parametrize(("block_count", "crossing_count"), [(20, 0.2), (150, 1.5), (300, 30)])
def test_new_blocks_cross_about_as_often_as_allowed(block_count, crossing_count):
    new_peaks = draw_block_peaks(20_000, 99)
    rates = [
        (
            new_peaks
            > estimate_tail_thresholds(
                draw_block_peaks(block_count, seed),
                COLUMNS,
                BUDGET_FRACTIONS,
                np.array([crossing_count]),
            )
        )
        .any(1)
        .mean()
        for seed in range(20)
    ]
    assert 0.2 < np.mean(rates) / (crossing_count / block_count) < 1.5


def test_a_stricter_budget_never_lowers_a_threshold_and_a_warning_comes_first():
    peaks = make_peaks(
        draw_block_peaks(40, 0), disturbed=np.full(10, 80.0), harmless=np.full(10, 100.0)
    )
    thresholds = np.array(
        [compute_thresholds(peaks, COLUMNS, BUDGET_FRACTIONS, b) for b in np.logspace(3, -6, 40)]
    )
    assert (thresholds[1:] >= thresholds[:-1]).all()
    assert (thresholds[:, WARNING] < thresholds[:, ALARM]).all()


def test_a_warns_only_statistic_alarms_only_at_a_loose_budget():
    strict, loose = (
        compute_thresholds(make_peaks(draw_block_peaks(40, 0)), COLUMNS, BUDGET_FRACTIONS, b)
        for b in (0.1, 10)
    )
    assert np.isfinite(strict[ALARM]).tolist() == [True] * 5 + [False] * 5
    assert np.isfinite(strict[WARNING]).all() and np.isfinite(loose).all()


def test_harmless_and_disturbed_peaks_may_warn_and_never_alarm():
    high = np.full(10, 1e3)
    harmless, disturbed = (
        compute_thresholds(
            make_peaks(draw_block_peaks(40, 0), **{name: high}), COLUMNS, BUDGET_FRACTIONS, 0.1
        )
        for name in ("harmless", "disturbed")
    )
    assert (harmless[WARNING] < high).all() and (harmless[ALARM] > high).all()
    assert (disturbed[WARNING] < high).all() and (disturbed[ALARM] >= high).all()


def test_an_outlier_block_raises_its_own_threshold_and_barely_affects_other_detectors():
    with_outlier = draw_block_peaks(40, 0)
    with_outlier[3, 0] *= 30
    before, after = (
        compute_thresholds(make_peaks(block_peaks), COLUMNS, BUDGET_FRACTIONS, 0.1)
        for block_peaks in (draw_block_peaks(40, 0), with_outlier)
    )
    assert after[ALARM, 0] > with_outlier[3, 0]
    np.testing.assert_allclose(after[WARNING, 5:], before[WARNING, 5:], rtol=0.02)


def test_a_heavy_tail_on_one_side_leaves_the_other_sides_threshold_alone():
    configs = [
        replace(LARGE, name="range", change="out of range", source=source)
        for source in (Source.ABOVE_RANGE, Source.BELOW_RANGE_RATIO)
    ]
    heavy = draw_block_peaks(40, 0)
    heavy[:, :5] *= np.random.default_rng(0).pareto(3, (40, 1)) + 1
    before, after = (
        estimate_tail_thresholds(
            block_peaks, list_columns(configs, 5), {"range": 1}, np.array([0.1])
        )[0]
        for block_peaks in (draw_block_peaks(40, 0), heavy)
    )
    assert (after[:5] > 2 * before[:5]).all() and (after[5:] == before[5:]).all()


def test_a_block_is_scored_by_thresholds_set_without_its_fold():
    with_outlier = draw_block_peaks(40, 0)
    with_outlier[3, 2] *= 30
    scores = compute_held_out_scores(
        make_peaks(with_outlier), COLUMNS, BUDGET_FRACTIONS, 0.01, np.arange(40) // 8
    )
    assert np.argwhere(scores >= 1).tolist() == [[3, 0]]


def test_the_budget_goes_to_the_detector_that_scores_faults_near_its_threshold():
    scores = np.full((20, 10), 0.2)
    scores[:10, 1], scores[10:, 7] = 0.95, 50
    fractions = allocate_budget_by_faults(scores, COLUMNS)
    assert fractions["large"] > 0.85 and fractions["faint"] > 0.05
    assert sum(fractions.values()) == pytest.approx(1)


def test_two_faulty_runs_do_not_mask_each_other():
    with_outlier = draw_block_peaks(30, 1)
    assert find_suspects(with_outlier, COLUMNS, range(30)) == []
    with_outlier[[4, 9], 2] *= [5, 6]
    suspects = find_suspects(with_outlier, COLUMNS, range(30))
    assert [(suspect.group, suspect.column) for suspect in suspects] == [
        (9, COLUMNS[2]),
        (4, COLUMNS[2]),
    ]


def test_a_budget_is_verified_only_by_enough_data_with_few_alarms():
    assert assess_budget(1, alarms=5, hours=10, unit="days")["verified"]
    assert not assess_budget(1, alarms=40, hours=10, unit="days")["verified"]
    brief = assess_budget(1, alarms=0, hours=0.5, unit="runs")
    assert not brief["verified"] and "extrapolation" in brief["summary"]
    assert brief["interval"] == pytest.approx([0, -np.log(0.05) / 0.5])
