"""A base with two state topics, whose messages cross a network on the way to the real aligner."""

import functools

import numpy as np

from ood_monitor.profile import Profile
from ood_monitor.signals.aligner import Aligner
from ood_monitor.signals.samples import Samples
from ood_monitor.training.train import train_model

RATE = 50
GYRO, WHEELS, COMMANDS = "/gyro", "/wheels", "/drive"
CHANNELS = {GYRO: [0, 1], WHEELS: [2, 3]}
PROFILE = Profile(
    rate=RATE,
    state={name: {} for name in ("/gyro/turn", "/gyro/surge", "/wheels/speed", "/wheels/turn")},
    command={"/drive/speed": {}, "/drive/turn": {}},
    topics={GYRO: {"rate": RATE, "timeout": 0.5}, WHEELS: {"rate": RATE / 2, "timeout": 0.5}},
)


def deliver_immediately(topic, time, random):
    """Return the send `time` as the arrival time: a network with no delay or loss."""
    return time


def make_stalling_network(seconds, topics=(GYRO, WHEELS), lost=False, interval=3.1):
    """Return a function that maps (topic, send time, generator) to an arrival time.

    After the first second, `topics` stall for the first `seconds` of every `interval`. A message
    sent in a stall arrives at its end, or with `lost` gives None.
    """

    def compute_arrival_time(topic, time, random):
        """Return the send `time`, or for a stalled message the stall's end, or None if `lost`."""
        remaining = seconds - time % interval
        if topic not in topics or time < 1 or remaining <= 0:
            return time
        return None if lost else time + remaining

    return compute_arrival_time


def simulate_network_run(seconds, seed, network=deliver_immediately, runaway_from=np.inf):
    """Return the aligned samples of a base whose controller ramps between random goals.

    `network` gives each message's arrival time. From `runaway_from` seconds on, the base speeds up
    regardless of its commands.
    """
    random, events, last_arrival_times, commands_in_transit = (
        np.random.default_rng(seed),
        [],
        {},
        [],
    )
    goals = random.uniform([0, -1], [0.5, 1], (seconds, 2)) * (random.random((seconds, 1)) > 0.2)
    motion, requested, applied = np.zeros((3, 2))

    def compute_arrival_time(topic, time):
        """Return the arrival time of a message sent at `time`, or None if `network` loses it.

        Stores it as `topic`'s last arrival time, which no later message may precede.
        """
        if (arrival_time := network(topic, time, random)) is not None:
            arrival_time = last_arrival_times[topic] = max(
                arrival_time, last_arrival_times.get(topic, 0)
            )
        return arrival_time

    for step in range(seconds * RATE):
        time = step / RATE
        while commands_in_transit and commands_in_transit[0][0] <= time:
            applied = commands_in_transit.pop(0)[1]
        change = 0.12 * (applied + np.array([0.6 * max(time - runaway_from, 0), 0]) - motion)
        motion = motion + change
        sent = [(GYRO, time, random.normal([motion[1], change[0] * RATE], [0.005, 0.05]))]
        if step % 2 == 0:
            sent.append((WHEELS, time + 0.001, random.normal(motion, [0.004, 0.01])))
            requested = requested + np.clip(
                goals[int(time / 1.5)] - requested, [-0.04, -0.12], [0.04, 0.12]
            )
            events.append((time + 0.005, COMMANDS, requested))
            if (arrival_time := compute_arrival_time(COMMANDS, time + 0.005)) is not None:
                commands_in_transit.append((arrival_time, requested))
        events += [
            (compute_arrival_time(topic, send_time), topic, values)
            for topic, send_time, values in sent
        ]

    aligner, samples = Aligner(PROFILE), []
    arrived = (event for event in events if event[0] is not None)
    for time, topic, values in sorted(arrived, key=lambda event: round(event[0], 6)):
        if topic == COMMANDS:
            aligner.handle_command(time, values, values, False)
        else:
            samples.append(aligner.handle_state(time, CHANNELS[topic], values))
    return Samples.concatenate(filter(None, samples))


@functools.cache
def get_base_model():
    """Return a model trained on three 100 s runs with no delay or loss, cached for the process."""
    return train_model(PROFILE, [simulate_network_run(100, seed) for seed in range(3)])
