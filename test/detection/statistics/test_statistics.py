"""Each statistic against the fault that it detects, and against a similar harmless disturbance."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.rover import RATE, get_rover_model, inject_fault, simulate_run

from ood_monitor.detection.numerics import compute_max_of_others
from ood_monitor.detection.statistics.bank import KERNEL_TYPES, StatisticBank
from ood_monitor.detection.statistics.kernels import KernelSetup, build_config_table
from ood_monitor.detection.statistics.sources import SOURCE_INDICES
from ood_monitor.model.statistic_config import Kernel, Source, StatisticConfig
from ood_monitor.training.detectors.statistic_configs import COUPLING_CONFIG

ONSET = 30
NOISE = {"speed": 0.005, "turn": 0.01, "gyro": 0.01, "acceleration": 0.05}


def measure_peak(detector, run):
    """Return the detector's highest statistic after the onset, in warning thresholds."""
    detection = get_rover_model().detection
    values, _ = StatisticBank(detection).compute_statistics(run)
    levels = values / detection.calibration.warning_thresholds
    mask = [column.config.name == detector for column in detection.statistics.columns]
    return levels[ONSET * RATE :, mask].max()


def simulate_disturbance(channels, pattern):
    """Return a run with `pattern`, in units of their noise, added to `channels` at the onset."""
    run = simulate_run(ONSET + 6, 11, stops=0)
    for name in channels:
        run = inject_fault(run, name, ONSET, partial(np.add, NOISE[name] * pattern))
    return run


def make_config(kernel, source, window_seconds, **settings):
    """Return a config with placeholders for the fields that kernels don't read."""
    return StatisticConfig(
        name="",
        change="offset",
        kernel=kernel,
        source=source,
        window_seconds=window_seconds,
        noise_floor=1,
        **settings,
    )


def run_kernel(config, values, residuals):
    """Return the output of one config's kernel over a source with these `values`."""
    channel_count = values.shape[1]
    sources, out = np.zeros((len(values), len(Source), channel_count)), np.empty(values.shape)
    sources[:, SOURCE_INDICES[config.source]] = values
    setup = KernelSetup(
        table=build_config_table([(config, 0)], RATE, channel_count),
        source_scales=np.ones(channel_count),
        channel_count=channel_count,
        command_count=2,
    )
    KERNEL_TYPES[config.kernel](setup).update_statistics(sources, residuals, out)
    return out


@pytest.fixture
def residuals():
    return StatisticBank(get_rover_model().detection).compute_statistics(
        simulate_run(60, 12, stops=0)
    )[1]


def test_spikes_in_one_channel_alarm_and_impacts_in_all_channels_do_not():
    spikes = 30.0 * (np.arange(6 * RATE) % 9 == 0)
    assert (
        measure_peak("spikes", simulate_disturbance(["gyro"], spikes))
        > 1
        > measure_peak("spikes", simulate_disturbance(NOISE, spikes))
    )


def test_a_single_large_spike_triggers_the_jump_detector_only():
    run = simulate_disturbance(["gyro"], 1e4 * (np.arange(6 * RATE) == 20))
    assert measure_peak("jump", run) > 1 > measure_peak("spikes", run)


def test_roughness_is_lower_when_every_channel_vibrates():
    vibration = np.random.default_rng(0).normal(0, 20, 6 * RATE)
    alone, together = (
        measure_peak("roughness", simulate_disturbance(names, vibration))
        for names in (["gyro"], NOISE)
    )
    assert alone > max(1, 2 * together)


def test_an_average_relative_to_the_run_discounts_an_offset_present_from_the_start(residuals):
    values = np.zeros((60 * RATE, 2))
    values[:, 0], values[-RATE:, 1] = 3, 3
    plain = make_config(Kernel.AVERAGE, Source.CROSS, 0.2)
    relative = replace(plain, run_offset_weight=0.9, history_seconds=4, history_delay_seconds=1)
    assert run_kernel(plain, values, residuals)[-1] == pytest.approx([3, 3], abs=0.05)
    assert run_kernel(relative, values, residuals)[-1] == pytest.approx([0.3, 3], abs=0.05)


def test_smoothing_separates_a_persistent_error_from_a_transient_of_equal_size(residuals):
    values = np.zeros((60 * RATE, 2))
    values[ONSET * RATE :, 0], values[ONSET * RATE : (ONSET + 1) * RATE, 1] = 1, 1
    short_average = make_config(Kernel.AVERAGE, Source.RESPONSE, 0.4)
    unsmoothed, smoothed = (
        run_kernel(config, values, residuals).max(axis=0)
        for config in (short_average, replace(short_average, smoothing_seconds=5))
    )
    assert unsmoothed[0] < 1.2 * unsmoothed[1]
    assert smoothed[0] > 4 * smoothed[1] > 0


def test_a_cusum_adds_the_log_likelihood_ratio_and_skips_nan(residuals):
    values = np.tile([2.0, np.nan, -2.0], (60 * RATE, 1))
    config = make_config(Kernel.CUSUM, Source.WHITENED, 1e9, mean=1)
    assert run_kernel(config, values, residuals)[20] == pytest.approx([20 * 1.5, 0, 0], abs=1.6)


def test_a_run_length_counts_seconds_since_the_last_nan(residuals):
    values = np.ones((60 * RATE, 1))
    values[-2 * RATE - 1] = np.nan
    config = make_config(Kernel.RUN_LENGTH, Source.UNCHANGED, 1)
    assert run_kernel(config, values, residuals)[-1] == pytest.approx(2)


@pytest.mark.parametrize("sign", [1, -1])
def test_shared_noise_of_unit_variance_is_detected_in_the_channels_that_share_it(residuals, sign):
    white = np.random.default_rng(0).normal(size=(60 * RATE, 6))
    white[ONSET * RATE :, 1] = sign * white[ONSET * RATE :, 0]
    sums = run_kernel(COUPLING_CONFIG, white, residuals)
    assert sums[-1, :2].min() > 2 * max(sums[: ONSET * RATE].max(), sums[:, 2:].max())


@pytest.mark.parametrize("channel_count", [1, 2, 7])
def test_max_of_others_excludes_only_the_value_itself(channel_count):
    for sizes in np.random.default_rng(0).integers(0, 4, (50, channel_count)).astype(float):
        out = np.empty(channel_count)
        compute_max_of_others(sizes, out)
        assert out.tolist() == [np.delete(sizes, i).max(initial=0) for i in range(channel_count)]
