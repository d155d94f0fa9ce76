import pytest
from pydantic import ValidationError

from ood_monitor.profile.veto import KeepOutZone, VetoSettings


def test_center_and_box_combine_into_a_capsule():
    zone = KeepOutZone(center={"x": 1}, box={"z": (0, 2)}, radius=0.1)
    assert zone.ranges == {"x": (1, 1), "z": (0, 2)}
    assert VetoSettings(keep_out=[zone], home={"y": 0}).channels == ["y", "x", "z"]


@pytest.mark.parametrize(
    ("zone", "message"),
    [
        ({"radius": 1}, "needs a center or a box"),
        ({"center": {"x": 0}}, "needs a radius"),
        ({"box": {"x": (2, 1)}}, "range for x"),
        ({"center": {"x": 0}, "box": {"x": (0, 1)}, "radius": 1}, "in both"),
    ],
)
def test_zone_without_an_interior_is_rejected(zone, message):
    with pytest.raises(ValidationError, match=message):
        KeepOutZone.model_validate(zone)


BASE = {"position": ["x", "y"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fence": [[0, 0], [1, 0], [0, 1]]}, "needs base.position"),
        ({"base": BASE, "fence": [[0, 0], [1, 1], [1, 0], [0, 1]]}, "list the corners in order"),
        ({"base": BASE, "fence": [[0, 0], [1, 1], [2, 2]]}, "no area"),
        ({"base": BASE, "fence": [[0, 0], [1, 1]]}, "at least 3"),
        ({"base": {"position": ["x", "x"]}}, "names x twice"),
    ],
)
def test_polygon_must_be_simple_and_have_base_channels(settings, message):
    with pytest.raises(ValueError, match=message):
        VetoSettings(**settings)
