"""Which veto a model gives."""

import pytest
from support.veto import (
    UNIT_RANGE,
    make_model,
    make_profile,
    make_rac_component,
    make_servo_component,
    make_veto,
)

from ood_monitor.model.veto import VetoComponent
from ood_monitor.profile.guard import GuardSettings
from ood_monitor.veto import load_veto

PROFILE = make_profile(10, {"x": {"max": 1}}, {"u": UNIT_RANGE})


def test_a_model_without_a_veto_loads_none():
    profile = make_profile(10, {"x": {}}, {})
    assert load_veto(make_model(profile)) is None
    assert make_veto(VetoComponent(), profile) is None


@pytest.mark.parametrize("component", [make_rac_component([1, 1]), make_servo_component()])
def test_a_component_loads_its_kind_of_veto_unless_commands_are_read_only(component, monkeypatch):
    assert make_veto(component, PROFILE).kind == component.kind
    monkeypatch.setattr(GuardSettings, "is_command_read_only", True)
    assert make_veto(component, PROFILE) is None
