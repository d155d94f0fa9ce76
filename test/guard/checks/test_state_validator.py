from pytest import approx
from support.gate import STOP, TIMEOUT, GateHarness, P, Q, make_envelope

from ood_monitor.guard.events import TRANSIENT_EVENT_SECONDS, Event

REQUEST = [0.5, 0.5]


def test_state_that_keeps_arriving_while_no_time_passes_latches():
    harness = GateHarness().start()
    harness.step(REQUEST)
    # After the first, twice the ten messages that fit in a timeout.
    for _ in range(21):
        harness.gate.handle_state([0, 1], [0, 0], *harness.times)
    assert harness.sent == [REQUEST]
    harness.gate.handle_state([0], [0], *harness.times)
    assert harness.sent == [REQUEST, STOP]
    assert harness.cause == "clock faulty: state messages arrive, but the time does not advance"
    assert not harness.reset()[0]
    harness.run(TRANSIENT_EVENT_SECONDS + 0.1)
    assert harness.reset()[0]


def test_each_freshness_event_names_its_channels_and_clears_on_recovery():
    harness = GateHarness()
    harness.step(channels=(0,))
    harness.run(0.3, channels=())
    channels_by_event = {
        event: record.channels for event, record in harness.gate.active_events.items()
    }
    assert channels_by_event == {Event.STATE_MISSING: (Q,), Event.STATE_STALE: (P,)}
    harness.step(channels=(0,))
    assert harness.active_events == [Event.STATE_MISSING]
    assert harness.step(REQUEST) == [REQUEST]


def test_samples_keep_the_states_own_time_when_commands_are_timed_later():
    harness = GateHarness().start()
    for _ in range(3):
        harness.gate.handle_command(REQUEST, harness.ros_time + 0.05, harness.steady_time + 0.05)
        time = harness.ros_time
        harness.step()
        assert harness.samples[-1].time[0] == time
    assert harness.active_events == []


def test_a_stale_channel_is_reported_with_its_age_and_timeout():
    harness = GateHarness().start()
    harness.run(0.28, channels=(0,))
    record = harness.gate.active_events[Event.STATE_STALE]
    assert (record.measured, record.expected) == (approx((0.3,)), (TIMEOUT,))


def test_an_implausible_reading_blames_its_sensor():
    harness = GateHarness(envelope=make_envelope()).start()
    harness.state = [99, 0]
    harness.step()
    assert harness.gate._state_validator.readings.faulty_sensors == {P}
