import numpy as np
import pytest

from ood_monitor.profile import Profile
from ood_monitor.signals.aligner import Aligner
from ood_monitor.signals.arrivals import Arrivals, Dropout
from ood_monitor.signals.samples import OVERDUE_FLAG, RESTART_COLUMN, Samples
from ood_monitor.signals.sources import select_trigger_channels

TWIST = "geometry_msgs/msg/Twist"


def make_profile(rate=50, source_rate=50, state=("/a/x",), command_type=None, **other_topics):
    """Return a profile with the state topic /a, and the rates in Hz of any other topics."""
    topics = {"/a": {"rate": source_rate, "timeout": 0.5}}
    topics |= {
        f"/{name}": {"rate": topic_rate, "timeout": 0.5}
        for name, topic_rate in other_topics.items()
    }
    topics["/c"] = {"type": command_type, "timeout": 0.3}
    command = {"/c/u": {}} if command_type else {}
    return Profile(rate=rate, state={name: {} for name in state}, command=command, topics=topics)


def get_sampled_indices(aligner, times):
    """Send a state message at each of `times`; return the indices of those that gave a sample."""
    return [
        index
        for index, time in enumerate(times)
        if aligner.handle_state(time, [0], [index]) is not None
    ]


def replay_events(profile, events):
    """Align (time, channel, value) events as a recording; return its samples and dropouts.

    A channel of None is a message of an unrelated topic.
    """
    times, channels, values = zip(*events, strict=True)
    width = len(profile.state) + len(profile.command)
    present = np.array([[channel == index for index in range(width)] for channel in channels])
    cells = np.array(values, dtype=float)[:, None] * np.ones(width)
    aligner = Aligner(profile)
    items = [
        *aligner.process_arrivals(Arrivals.from_rows(np.array(times), cells, present)),
        *aligner.flush_dropout(),
    ]
    samples = Samples.concatenate(item for item in items if isinstance(item, Samples))
    return samples, [item for item in items if isinstance(item, Dropout)]


def make_jittered_times(rate, count, seed=0):
    """Return arrival times delayed by up to a period, with a stall at 2 s that ends in a burst."""
    times = (np.arange(count) + np.random.default_rng(seed).random(count)) / rate
    stalled = (times > 2) & (times < 2.2)
    return np.where(stalled, 2.2, times)


@pytest.mark.parametrize("rate", [20, 50, 500])
@pytest.mark.parametrize("is_rate_declared", [True, False])
def test_every_message_is_a_sample_at_the_profile_rate(rate, is_rate_declared):
    aligner = Aligner(make_profile(rate, rate if is_rate_declared else None))
    assert get_sampled_indices(aligner, make_jittered_times(rate * 1.03, 2000)) == list(range(2000))


@pytest.mark.parametrize("stride", [2, 5, 10])
def test_faster_source_is_downsampled_evenly_despite_jitter(stride):
    times = (np.arange(3000) + np.random.default_rng(0).random(3000)) / (50 * stride)
    assert set(np.diff(get_sampled_indices(Aligner(make_profile(50, 50 * stride)), times))) == {
        stride
    }


@pytest.mark.parametrize("source_rate", [75, 125, 333])
@pytest.mark.parametrize("is_rate_declared", [True, False])
def test_non_integer_rate_ratio_keeps_the_profile_rate(source_rate, is_rate_declared):
    aligner = Aligner(make_profile(50, source_rate if is_rate_declared else None))
    count = len(get_sampled_indices(aligner, np.arange(20 * source_rate) / source_rate))
    assert count == pytest.approx(1000, rel=0.06)


def test_downsampling_adapts_quickly_to_source_rate_changes():
    aligner = Aligner(make_profile())
    get_sampled_indices(aligner, np.arange(100) / 50)
    assert len(get_sampled_indices(aligner, 2 + np.arange(5000) / 500)) < 550
    assert len(get_sampled_indices(aligner, 12 + np.arange(500) / 50)) > 460


def test_slowest_sufficiently_fast_source_is_the_trigger():
    state = ("/a/x", "/slow/x", "/match/x", "/match/y")
    assert select_trigger_channels(make_profile(50, 200, state, slow=10, match=49)) == ["/match/x"]
    assert select_trigger_channels(make_profile(100, 200, state, slow=10, match=49)) == ["/a/x"]


def test_a_sample_holds_the_command_from_before_its_state():
    aligner = Aligner(make_profile(command_type=TWIST))
    assert aligner.handle_state(0, [0], [1]).applied.tolist() == [[0]]
    aligner.handle_command(0.01, [np.nan], [3], True)
    aligner.handle_command(0.01, [7], [5], True)
    sample = aligner.handle_state(0.02, [0], [2])
    assert sample.rows.tolist() == [[1, 0.02, 0, 1, 2, 7, 5]]


@pytest.mark.parametrize(
    ("command_type", "expected_command"), [(TWIST, 0), ("my/msg/Positions", 5)]
)
def test_only_a_twist_becomes_zero_after_the_command_timeout(command_type, expected_command):
    aligner = Aligner(make_profile(command_type=command_type))
    aligner.handle_command(0, [5], [5], False)
    applied = [aligner.handle_state(index / 50, [0], [0]).applied[0, 0] for index in range(20)]
    assert applied[:15] == [5] * 15
    assert applied[16:] == [expected_command] * 4


def test_no_window_spans_the_time_before_a_position_command_is_known():
    events = [(index / 50, 0, 0) for index in range(6)]
    samples, _ = replay_events(
        make_profile(command_type="my/msg/Arm"), sorted([*events, (0.05, 1, 9)])
    )
    assert samples.split_segments()[-1].applied.tolist() == [[9]] * 3


def test_partial_joint_states_merge_and_age_separately():
    aligner = Aligner(make_profile(state=("/a/elbow/position", "/a/finger/position")))
    assert aligner.handle_state(0, [0], [1]) is None
    assert aligner.get_channel_faults(0) == {"missing": ["/a/finger/position"]}
    assert aligner.handle_state(0.01, [1], [2]) is None
    samples = [aligner.handle_state(index / 50, [0], [index]) for index in range(1, 30)]
    assert samples[0].state.tolist() == [[1, 2]]
    assert [sample is not None for sample in samples] == [True] * 25 + [False] * 4
    assert aligner.get_channel_faults(0.6) == {"stale": ["/a/finger/position"]}
    aligner.handle_state(0.61, [1], [2])
    assert aligner.get_channel_faults(0.61) == {}
    resumed = aligner.handle_state(0.62, [0], [0])
    assert (resumed.restart[0], resumed.number[0]) == (True, 25)


@pytest.mark.parametrize("non_finite_value", [np.nan, np.inf])
def test_non_finite_state_gives_no_sample_and_restarts(non_finite_value):
    aligner = Aligner(make_profile())
    aligner.handle_state(0, [0], [1])
    assert aligner.handle_state(0.02, [0], [non_finite_value]) is None
    assert aligner.get_channel_faults(0.02) == {"non-finite": ["/a/x"]}
    assert aligner.handle_state(0.04, [0], [1]).restart[0]


@pytest.mark.parametrize("jump", [-1000.0, 1000.0])
def test_reported_clock_jump_restarts_windows_and_keeps_ages(jump):
    aligner = Aligner(make_profile())
    aligner.handle_state(5, [0], [1])
    aligner.restart_windows(jump)
    assert aligner.get_channel_faults(5.4 + jump) == {}
    assert aligner.get_channel_faults(5.6 + jump) == {"stale": ["/a/x"]}
    assert aligner.handle_state(5.02 + jump, [0], [1]).restart[0]


@pytest.mark.parametrize("jump", [-100, 100, 1e9])
def test_a_pause_or_jump_in_a_recording_is_a_gap(jump):
    events = [(index / 50 + (jump if index >= 10 else 0), 0, index) for index in range(20)]
    samples, dropouts = replay_events(make_profile(), events)
    assert np.flatnonzero(samples.restart).tolist() == [0, 10]
    assert dropouts == [Dropout(9 / 50, 10 / 50 + jump, "gap")]


def test_topic_that_stops_mid_recording_is_stale():
    events = [(index / 10, 0 if index <= 5 else None, 0) for index in range(30)]
    assert replay_events(make_profile(10, 10), events)[1] == [Dropout(1.0, 2.9, "stale", ("/a/x",))]


@pytest.mark.parametrize("seed", range(10))
def test_recorded_and_live_samples_are_equal(seed):
    rng = np.random.default_rng(seed)
    profile = make_profile(50, 100, ("/a/x", "/b/x"), [TWIST, "my/msg/Arm"][seed % 2], b=20)
    steps = rng.choice([0, 0.005, 0.6, -2], 2000, p=[0.2, 0.79, 0.005, 0.005])
    channels = rng.choice(3, 2000, p=[0.7, 0.2, 0.1])
    values = np.where((rng.random(2000) < 0.01) & (channels < 2), np.nan, rng.random(2000))
    channels[steps != 0.005] = 0  # only state messages advance the live clock
    events = list(zip(np.cumsum(steps), channels, values, strict=True))
    aligner, live_samples = Aligner(profile), []
    for time, channel, value in events:
        if channel == 2:
            aligner.handle_command(time, [value], [value], False)
        elif (sample := aligner.handle_state(time, [channel], [value])) is not None:
            live_samples.append(sample)
    samples, _ = replay_events(profile, events)
    assert len(samples) > 200
    assert np.isfinite(samples.rows).all()
    np.testing.assert_array_equal(samples.rows, Samples.concatenate(live_samples).rows)


@pytest.mark.parametrize("other_rate", [100, 50, 25, 10, 1])
def test_sample_is_flagged_when_another_topic_is_overdue(other_rate):
    """The topic /b has an extra delay of 0.4 s from 6 s on."""
    times = np.arange(0, 10, 1 / other_rate) + 0.001
    other_topics = [(time + 0.4 * (time > 6), 1, 0) for time in times]
    trigger_events = [(time, 0, 0) for time in np.arange(0, 9, 0.02)]
    profile = make_profile(state=("/a/x", "/b/y"), b=other_rate)
    profile.topics["/b"] = profile.topics["/b"].model_copy(update={"timeout": 4})
    samples, _ = replay_events(profile, sorted(trigger_events + other_topics))
    flagged = samples.time[samples.rows[:, RESTART_COLUMN] == OVERDUE_FLAG]
    assert samples.restart.sum() == 1
    if other_rate == 1:
        assert not len(flagged)
    else:
        assert 6 <= flagged[0] <= 6.05 + 0.5 / other_rate and flagged[-1] == pytest.approx(6.4)
