"""Each released format has a model here, with its scores for a run. Never regenerate them."""

from pathlib import Path

import numpy as np
import pytest

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.signals import SETTLING_SAMPLES
from ood_monitor.model import load_model
from ood_monitor.signals.samples import Samples
from ood_monitor.veto import load_veto

STORED = Path(__file__).parents[1] / "stored"
# Rounding differs between processors, and can send a window down another branch of a tree.
SCORE_TOLERANCE = 0.03
# The samples at which a detector is known to differ from format 1. Each has its own test below.
FORMAT_1_DIFFERENCES = {"frozen": slice(1, SETTLING_SAMPLES), "response": slice(216, None)}


def load_stored_case(version):
    """Return a format's stored model, its run, and the results recorded at its release."""
    model = load_model(STORED / f"format{version}.model")
    recorded = np.load(STORED / f"format{version}.npz")
    return model, Samples(recorded["rows"], len(model.profile.state)), recorded


def compute_score_pairs(version):
    """Return each detector's current scores and recorded scores, by name."""
    model, run, recorded = load_stored_case(version)
    monitor = Monitor(model)
    pairs = zip(monitor.assess(run).scores.T, recorded["scores"].T, strict=True)
    return dict(zip(monitor.detectors, pairs, strict=True))


@pytest.mark.parametrize(("version", "differences"), [(1, FORMAT_1_DIFFERENCES), (2, {})])
def test_a_stored_model_reproduces_its_recorded_scores(version, differences):
    for detector, (actual, expected) in compute_score_pairs(version).items():
        excluded = differences.get(detector, slice(0))
        np.testing.assert_allclose(
            np.delete(actual, excluded),
            np.delete(expected, excluded),
            atol=SCORE_TOLERANCE,
            err_msg=detector,
        )


def test_format_1_no_longer_counts_the_settling_samples_as_frozen():
    """Format 1 took every channel as unchanged until the predictors had settled."""
    actual, expected = compute_score_pairs(1)["frozen"]
    samples = FORMAT_1_DIFFERENCES["frozen"]
    assert not actual[samples].any()
    np.testing.assert_allclose(expected[samples], 0.0348 * np.arange(1, 6), atol=1e-3)


def test_format_1_response_scores_are_higher_by_a_bounded_factor_early_in_a_run():
    """Format 1 estimated the run's offset from its third second on, with no prior.

    The average kernel, which migrated models use, starts at the first sample and from a prior of
    zero. So it subtracts less offset at first, and this run of six seconds scores higher.
    """
    actual, expected = compute_score_pairs(1)["response"]
    samples = FORMAT_1_DIFFERENCES["response"]
    np.testing.assert_allclose(actual[samples] / expected[samples], 1.6, atol=0.07)
    assert actual.max() < 0.27


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_model_reproduces_its_recorded_veto_margin(version):
    model, run, recorded = load_stored_case(version)
    veto = load_veto(model)
    veto.observe(run[:100])
    max_command = np.array([channel.max for channel in model.profile.command.values()])
    result = veto.filter(max_command, -max_command, max_command)
    assert result.margin == pytest.approx(recorded["margin"], abs=1e-3)
