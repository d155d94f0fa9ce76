"""The profile keys `max_acceleration` and `retract_seconds`."""

import math

import pytest
from pydantic import ValidationError
from support.gate import A, B, make_profile

from ood_monitor.profile.channels import CommandChannel


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
def test_max_acceleration_must_be_positive_and_finite(value):
    with pytest.raises(ValidationError, match="max_acceleration"):
        make_profile({A: {"max_acceleration": value}, B: {}}, contingency="hold")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(4, 2, 2), (2, 4, 2), (None, 4, 4), (4, None, 4), (None, None, None)],
)
def test_intersection_keeps_the_lower_max_acceleration(first, second, expected):
    channel = CommandChannel(max_acceleration=first).intersect_limits(
        CommandChannel(max_acceleration=second)
    )
    assert channel.max_acceleration == expected


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 0), ({"retract_seconds": 0}, 0), ({"retract_seconds": 10}, 10)]
)
def test_hold_takes_retract_seconds_which_defaults_to_zero(settings, expected):
    assert (
        make_profile(contingency={"kind": "hold", **settings}).guard.fallback.retract_seconds
        == expected
    )


@pytest.mark.parametrize(
    ("kind", "seconds", "message"),
    [
        ("hold", -0.1, "greater than or equal to 0"),
        ("hold", 10.1, "less than or equal to 10"),
        ("stop", 0.3, "takes no `retract_seconds`"),
    ],
)
def test_retract_seconds_is_bounded_and_only_for_hold(kind, seconds, message):
    with pytest.raises(ValidationError, match=message):
        make_profile(contingency={"kind": kind, "retract_seconds": seconds})
