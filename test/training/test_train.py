import numpy as np
import pytest
from support.rover import PROFILE, RATE, get_rover_model, inject_fault, simulate_run

from ood_monitor.detection.calibration import HealthyPeaks, compute_thresholds
from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.signals import DetectorInputs
from ood_monitor.errors import InputError
from ood_monitor.model import load_model, save_model
from ood_monitor.model.predictor import PredictorKind
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.splitting import split_runs
from ood_monitor.training.detectors.predictor import create_hidden_layer, fit_residual_weights
from ood_monitor.training.train import train_model


def test_a_faulty_run_is_reported_and_excluded_from_training():
    runs = [simulate_run(30, seed) for seed in range(10)]
    runs[6] = inject_fault(runs[6], "gyro", 10, lambda values: values + 1)
    model = train_model(PROFILE, runs, names=[f"bag{number}" for number in range(10)])
    (note,) = [note for note in model.provenance["notes"] if "faulty" in note]
    assert note.startswith("bag6") and "left out" in note
    assert model.detection.calibration.rate_interval[0] > 0
    faulty = inject_fault(simulate_run(30, 20), "gyro", 10, lambda values: values + 0.3)
    assert 10 <= Monitor(model).assess(faulty).alarms[0].time < 11


def test_one_short_channel_without_commands_is_enough():
    noise = np.random.default_rng(0).normal(size=(400, 1))
    run = Samples.from_arrays(np.arange(400.0), noise)
    model = train_model(Profile(rate=1, state={"a": {}}), [run[:200]])
    assert Monitor(model).assess(run).alarms == []
    assert Monitor(model).assess(Samples.from_arrays(run.time, noise * 10)).alarms != []


def test_too_little_data_is_refused():
    with pytest.raises(InputError, match="too little data: 100 usable samples"):
        train_model(PROFILE, [simulate_run(4, 0)])


def test_state_that_never_changes_is_refused():
    with pytest.raises(InputError, match="no usable channel"):
        train_model(
            Profile(rate=20, state={"a": {}}), [Samples.from_arrays(range(300), np.ones((300, 1)))]
        )


@pytest.mark.parametrize("lengths", [[7], [60], [900], [5, 300], [20] * 8, [200] * 6])
def test_blocks_cover_every_sample_once_in_several_folds(lengths):
    runs = [simulate_run(seconds, 0) for seconds in lengths]
    blocks, unit = split_runs(runs, RATE)
    assert np.array_equal(
        Samples.concatenate(block.samples for block in blocks).rows, Samples.concatenate(runs).rows
    )
    assert len({block.fold for block in blocks}) == 5
    assert unit == ("runs" if len(runs) >= 6 else "stretches")
    if unit == "runs":
        assert len({(block.run_index, block.fold) for block in blocks}) == len(runs)


@pytest.mark.parametrize(
    ("days", "unit"),
    [([7, 8, 7, 9, 8, 9], "days"), ([7] * 6, "runs"), ([7, 8, None, 9, 8, 9], "runs")],
)
def test_whole_days_are_held_out_where_the_times_show_them(days, unit):
    blocks, actual_unit = split_runs([simulate_run(20, 0)] * 6, RATE, days)
    assert actual_unit == unit
    assert len({(days[block.run_index], block.fold) for block in blocks}) == 3 or unit == "runs"


def test_a_stored_model_can_be_calibrated_again_without_its_recordings(tmp_path):
    save_model(get_rover_model(), tmp_path / "model")
    detection = load_model(tmp_path / "model").detection
    calibration, columns = detection.calibration, detection.statistics.columns
    peaks = HealthyPeaks.from_calibration(calibration)
    thresholds = compute_thresholds(peaks, columns, calibration.budget_fractions, 0.1)
    np.testing.assert_allclose(thresholds, calibration.thresholds)
    assert np.array_equal(detection.sample.rows[:, 4:], simulate_run(400, 0).rows[:, 4:])


@pytest.mark.parametrize("channel", ["speed", "gyro", "acceleration"])
def test_the_smallest_offset_reported_by_training_matches_new_runs(channel):
    size = get_rover_model().detection.calibration.sensitivity.offsets[channel]

    def measure_detection_rate(offset):
        runs = [
            inject_fault(simulate_run(22, seed), channel, 20, lambda values: values + offset)
            for seed in range(30, 38)
        ]
        return np.mean([bool(Monitor(get_rover_model()).assess(run).alarms) for run in runs])

    assert measure_detection_rate(size / 3) < 0.5 < measure_detection_rate(1.5 * size)


@pytest.mark.parametrize("nonlinear", [False, True])
def test_the_hidden_layer_is_used_only_where_it_predicts_better(nonlinear):
    random = np.random.default_rng(0)

    def generate_fold():
        command = random.normal(size=(600, 1))
        state = (np.sin(2 * command) if nonlinear else command) + random.normal(0, 0.2, (600, 1))
        return DetectorInputs(state, command, np.arange(600.0), *np.zeros((3, 600)))

    hidden = create_hidden_layer(1, 1)
    weights = fit_residual_weights([generate_fold() for _ in range(5)], hidden, 20.0)[-1]
    assert weights[-1 - hidden.shape[1] : -1, PredictorKind.NEXT].any() == nonlinear
