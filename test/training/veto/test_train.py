"""Which kind of veto is kept, given the results of each one's calibration."""

from dataclasses import replace

import pytest
from support.toy_robots import PENDULUM
from support.veto import make_rac_component

from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.profile.veto import VetoSettings
from ood_monitor.training.veto import train


@pytest.mark.parametrize(
    ("requested", "reach_back_fraction", "rac_fraction", "rac_holds_limits", "expected"),
    [
        ("auto", 0.02, 0.01, True, "rac"),
        ("auto", 0.01, 0.02, True, "reach_back"),
        ("auto", 0.02, 0.01, False, "reach_back"),
        ("auto", 0.9, 0.3, False, "rac"),
        ("auto", 0.9, 0.9, True, "none"),
        ("rac", 0.0, 0.9, False, "rac"),
        ("reach_back", 0.2, 0.0, True, "reach_back"),
    ],
)
def test_the_kind_that_holds_the_limits_with_the_lowest_replaced_fraction_is_kept(
    monkeypatch, requested, reach_back_fraction, rac_fraction, rac_holds_limits, expected
):
    reach_back = ReachBackComponent(replaced_fraction=reach_back_fraction, holds_limits=True)
    rac = replace(
        make_rac_component([1, 1, 1]), replaced_fraction=rac_fraction, holds_limits=rac_holds_limits
    )
    monkeypatch.setattr(train.DynamicsSelector, "train_reach_back", lambda self: reach_back)
    monkeypatch.setattr(train.DynamicsSelector, "get_evaluator", lambda self: None)
    monkeypatch.setattr(train, "train_rac", lambda *_: rac)
    profile = PENDULUM.profile.model_copy(update={"veto": VetoSettings(kind=requested)})
    runs = PENDULUM.record_healthy_runs(1500)
    component = train.train_veto(profile, runs, runs)
    assert component.kind == expected
    if requested == "auto":
        notes = " ".join(component.notes)
        assert "RAC" in notes and "reach-back" in notes
