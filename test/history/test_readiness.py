from types import SimpleNamespace

import pytest

from ood_monitor.history.event_log import ShadowTally
from ood_monitor.history.readiness import describe_arming_readiness
from ood_monitor.profile import Profile


@pytest.mark.parametrize(
    ("training_hours", "hours", "stops", "contingency", "expected_text"),
    [
        (1, 0, 0, "stop", "It needs 2 h more"),
        (1, 2.1, 0, "stop", "Ready to arm at 1 "),
        (1, 2.1, 0, None, "no contingency"),
        (100, 0, 0, "stop", "It needs 15 min more"),
        # Shadow stops above the budget outweigh any amount of training data.
        (100, 1, 5, "stop", "over the budget"),
    ],
)
def test_readiness_text_states_the_missing_requirement(
    training_hours, hours, stops, contingency, expected_text
):
    guard = {"contingency": contingency}
    profile = Profile(rate=10, state={"x": {}}, command={"u": {}}, guard=guard)
    calibration = SimpleNamespace(budget=1.0, hours=training_hours, alarm_count=0)
    tally = ShadowTally(hours, stops)
    assert expected_text in describe_arming_readiness(profile, calibration, tally)
