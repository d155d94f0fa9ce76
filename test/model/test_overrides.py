"""A model switch keeps what is in force, or is refused with the name of what it would lose."""

from dataclasses import replace
from pathlib import Path

import pytest

from ood_monitor.errors import InputError
from ood_monitor.model import Model, inherit_running_settings, load_model
from ood_monitor.model.envelope import Envelope
from ood_monitor.model.veto import VetoComponent
from ood_monitor.profile import Profile

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
BASE = {"position": ("x", "y"), "radius": 0.2}
FENCE = {"base": BASE, "fence": [(0, 0), (2, 0), (0, 2)]}
POST = {"center": {"x": 1, "y": 1}, "radius": 0.1}
BOX = {"box": {"x": (3, 4)}}


def make_model(x=(), speed=(), has_veto=False, **sections):
    """Return a model without detectors, with these limits on state `x` and command `speed`."""
    profile = Profile(
        rate=10, state={"x": dict(x), "y": {}}, command={"speed": dict(speed)}, **sections
    )
    veto = VetoComponent(kind="reach_back") if has_veto else None
    return Model(profile=profile, envelope=Envelope.create_unbounded(profile), veto=veto)


def test_switch_keeps_the_fence_the_zones_and_the_tighter_of_each_limit():
    running = make_model({"min": -1, "max": 5}, {"max": 1}, veto=FENCE | {"keep_out": [POST]})
    new = make_model(
        {"max": 3, "kind": "cumulative"},
        {"max": 2, "max_rate": 4},
        veto={"base": BASE | {"radius": 0.1}, "keep_out": [BOX]},
    )
    expected = make_model(
        {"min": -1, "max": 3, "kind": "cumulative"},
        {"max": 1, "max_rate": 4},
        veto=FENCE | {"keep_out": [BOX, POST]},
    )
    switched = inherit_running_settings(new, running)
    assert switched.profile.model_dump() == expected.profile.model_dump()
    assert inherit_running_settings(new, switched).profile == switched.profile


def test_veto_that_was_trained_with_all_that_is_in_force_is_accepted():
    running = make_model({"max": 5}, has_veto=True, veto=FENCE | {"keep_out": [POST]})
    new = make_model({"max": 3}, has_veto=True, veto=FENCE | {"keep_out": [BOX, POST]})
    assert inherit_running_settings(new, running).profile.model_dump() == new.profile.model_dump()


@pytest.mark.parametrize(
    ("running", "new", "message"),
    [
        ({"veto": FENCE}, {"has_veto": True}, "trained without the fence"),
        ({"x": {"max": 1}}, {"x": {"max": 2}, "has_veto": True}, "trained without x max 1"),
        ({"veto": {"keep_out": [POST]}}, {"has_veto": True}, "trained without keep-out zone 1"),
        ({"veto": FENCE, "has_veto": True}, {"veto": FENCE}, "no veto for the fence"),
        ({"veto": FENCE}, {"veto": FENCE | {"fence": [(0, 0), (9, 0), (0, 9)]}}, "another fence"),
        ({"veto": FENCE}, {"veto": {"base": {"position": ("y", "x")}}}, "veto.base.position"),
        ({"x": {"max": 1}}, {"x": {"min": 2}}, "limits on x exclude"),
        ({"speed": {"max": 1}}, {"speed": {"min": 2}}, "limits on speed exclude"),
        ({"veto": {"keep_out": [POST] * 16}}, {"veto": {"keep_out": [BOX]}}, "keep-out zones"),
    ],
)
def test_switch_that_would_lose_a_limit_is_refused_in_one_line(running, new, message):
    with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*$"):
        inherit_running_settings(make_model(**new), make_model(**running))


def replace_detection_settings(model, **settings):
    """Return `model` with these keys of its profile's `detection` section replaced."""
    detection = model.profile.detection.model_copy(update=settings)
    return replace(model, profile=model.profile.model_copy(update={"detection": detection}))


def test_switch_keeps_the_budget_and_the_muted_channels():
    model = load_model(STORED_DIRECTORY / "format2.model")
    first, second, *_ = model.profile.state
    running = replace_detection_settings(model, false_alarms_per_hour=7, mute=[first])
    new = replace_detection_settings(model, mute=[second])
    detection = inherit_running_settings(new, running).profile.detection
    assert (detection.false_alarms_per_hour, detection.mute) == (7, [first, second])


def test_switch_to_a_model_that_cannot_take_the_budget_is_refused():
    model = load_model(STORED_DIRECTORY / "format1.model")
    with pytest.raises(InputError, match="can't change its budget"):
        inherit_running_settings(model, replace_detection_settings(model, false_alarms_per_hour=7))
