"""Random faults, corrupt data, stalls, resets, restarts and switches, judged by a robot's motion.

`make unlucky` runs a thousand episodes.
"""

import math
import os
from collections import Counter

import numpy as np
import pytest
from support.gate import DIGEST
from support.plants import RATE, Arm, Base, make_plant_model

from ood_monitor.guard.events import Event, Mode
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.outputs import Outputs
from ood_monitor.protocol.verdict import Verdict

EPISODE_COUNT = int(os.environ.get("UNLUCKY_EPISODES", 16))
EPISODE_SECONDS = 30
# The arm's speed in rad/s, or the base's acceleration in m/s². The recordings reach 0.79.
MAX_COMMAND_RATE = 1.6
# In rad/s². The arm's recordings reach 1.2, and the gate's limits 2.
MAX_ARM_ACCELERATION = 4.0
# The time in which the plants' servos settle.
SETTLING_SECONDS = 0.3
CORRUPTIONS = {
    "zeros": lambda state, onset_state, rng: 0 * state,
    "NaN": lambda state, onset_state, rng: state * math.nan,
    "huge": lambda state, onset_state, rng: state * 0 + 1e308,
    "offset": lambda state, onset_state, rng: state + 0.7,
    "noise": lambda state, onset_state, rng: rng.uniform(-3, 3, len(state)),
    "frozen": lambda state, onset_state, rng: onset_state,
}
# Without detectors these can pass for real readings, so they can hide a limit from the gate.
PLAUSIBLE_CORRUPTIONS = ("zeros", "offset", "noise", "frozen")
MAX_FAULT_SECONDS = {
    **dict.fromkeys(CORRUPTIONS, 0.6),
    "stall": 0.3,
    "late": 2.0,
    "dropout": 1.5,
    "silence": 2.5,
    "invalid": 0.1,
    "monitor down": 1.5,
    "alarm": 0.1,
    "clock jump": 0.02,
    "restart": 0.02,
    "switch": 0.02,
    "manual move": 1.5,  # last, since only the arm has it
}


class FaultEpisode(Outputs):
    """A plant, its controller and a gate, under a random sequence of faults."""

    def __init__(self, plant_class, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.plant, self.counts = plant_class(rng), Counter()
        self.model = make_plant_model(
            plant_class, lambda options: options[rng.integers(len(options))]
        )
        self.plant.driver_timeout = rng.choice([0.25, math.inf])
        # Until these steps, the robot may jerk or pass its limit through no fault of the gate's.
        self.jerk_excused_step = self.limit_excused_step = 0
        self.mean_velocity, self.max_latched_speed = self.plant.velocity, math.inf
        self.latch_store = LatchStore(f"{plant_class.__name__} {seed}")
        self.step = self.fault_start_step = self.fault_end_step = self.latched_step_count = 0
        self.clock_offset, self.fault, self.onset_state, self.state_queue = 0.0, None, None, []
        self.unanswered, self.allowed_position = [], -math.inf
        self.start_gate()

    @property
    def times(self):
        """The ROS time and the steady time, as the gate's inputs take them."""
        return self.step / RATE + self.clock_offset, self.step / RATE

    def publish_command(self, message):
        self.plant.receive_command(message)

    def publish_samples(self, samples, epoch):
        self.unanswered.append((epoch, int(samples.number[0])))

    def run_period(self):
        """Simulate one period, and return the invariant that the robot violated, if any."""
        self.step += 1
        self.update_fault()
        previous_position, previous_velocity = self.plant.position, self.mean_velocity
        state = self.plant.step()
        self.mean_velocity = (self.plant.position - previous_position) * RATE
        # The controller is open loop, so its request may be far ahead of the robot.
        request = self.plant.generate_request(0.5)
        if self.is_shutting_down:
            if self.gate.shutdown(*self.times):
                self.start_gate()
            return self.find_violation(previous_velocity)
        self.send_state(state)
        self.answer_samples()
        if self.fault not in ("silence", "manual move"):
            message = [math.nan] if self.fault == "invalid" else request
            self.gate.handle_command(message, *self.times)
        self.gate.handle_tick(*self.times)
        if self.gate.mode is Mode.LATCHED and self.rng.random() < 0.02:
            self.counts["resets"] += self.gate.reset(*self.times)[0]
        self.counts[self.gate.mode] += 1
        return self.find_violation(previous_velocity)

    def update_fault(self):
        """Continue or end the current fault, and now and then start a new one."""
        plant, is_manual_move = self.plant, self.fault == "manual move"
        if is_manual_move:
            # Once the gate holds the arm, its driver is paused, and resumed after it was moved.
            plant.is_paused = self.fault_start_step + RATE <= self.step < self.fault_end_step
            if plant.is_paused:
                plant.command = plant.position = plant.position - [0.5 / RATE, 0, 0]
        if self.fault in ("silence", "manual move"):
            # A stream that ends or resumes in mid-motion jerks the arm, with or without a gate.
            self.jerk_excused_step = self.step + SETTLING_SECONDS * RATE
        if self.fault in PLAUSIBLE_CORRUPTIONS:
            self.limit_excused_step = self.step + RATE
        if self.is_shutting_down:
            return
        if self.step >= self.fault_end_step + is_manual_move * RATE:
            self.fault = None
        if self.fault is None and self.step > RATE and self.rng.random() < 0.012:
            self.start_fault()

    def start_fault(self):
        """Start a random fault with a random duration."""
        faults = list(MAX_FAULT_SECONDS)
        self.fault = self.rng.choice(faults if type(self.plant) is Arm else faults[:-1])
        self.fault_start_step, self.onset_state = self.step, None
        self.fault_end_step = self.step + self.rng.uniform(0, MAX_FAULT_SECONDS[self.fault]) * RATE
        self.counts[self.fault] += 1
        if self.fault == "manual move":
            self.fault_end_step += 1.2 * RATE
        elif self.fault == "clock jump":
            self.clock_offset += self.rng.choice([-100, 100])
        elif self.fault == "restart":
            self.restart_gate()
        elif self.fault == "switch":
            self.gate, self.unanswered = (
                self.gate.create_successor(self.model, None, self.latch_store),
                [],
            )

    def start_gate(self):
        """Start a new gate, which knows only the stored latch."""
        self.gate, self.unanswered = Gate(self.model, self, latch=self.latch_store), []
        self.is_shutting_down, self.state_queue = False, []

    def restart_gate(self):
        """Crash the gate and start another, or begin a clean shutdown, with equal probability."""
        if self.rng.random() < 0.5:
            self.is_shutting_down = True
            return
        was_active = self.gate.mode is Mode.ACTIVE
        self.start_gate()
        assert not was_active or self.gate.mode is Mode.LATCHED
        self.jerk_excused_step = self.step + SETTLING_SECONDS * RATE  # the stream was cut off

    def send_state(self, state):
        """Send `state` to the gate: corrupted, delayed or not at all, according to the fault."""
        if self.onset_state is None:
            self.onset_state = state
        if self.fault in CORRUPTIONS:
            state = CORRUPTIONS[self.fault](state, self.onset_state, self.rng)
        if self.fault != "dropout":
            self.state_queue.append((state.tolist(), self.times[0] + 500))
        backlog_count = {"stall": math.inf, "late": 0.12 * RATE}.get(self.fault, 0)
        while len(self.state_queue) > backlog_count:
            values, stamp = self.state_queue.pop(0)
            self.gate.handle_state(range(len(values)), values, *self.times, stamp)

    def answer_samples(self):
        """Send a verdict on each unanswered sample, unless the monitor is down."""
        while self.unanswered and self.fault != "monitor down":
            verdict = Verdict(DIGEST, *self.unanswered.pop(0))
            if self.fault == "alarm":
                verdict = verdict._replace(score=2, alarm_sample=verdict.sample, alarm="injected")
            self.gate.handle_verdict(verdict, *self.times)

    def find_violation(self, previous_velocity):
        """Return the name of the first invariant that this period violated, or None."""
        plant, is_latched = self.plant, self.gate.mode is Mode.LATCHED
        is_arm, velocity = type(plant) is Arm, self.mean_velocity
        speed, previous_speed = np.abs(velocity).max(), np.abs(previous_velocity).max()
        command_rate = speed if is_arm else (speed - previous_speed) * RATE
        acceleration = np.abs(velocity - previous_velocity).max() * RATE
        is_jerk_excused = not is_arm or self.step <= self.jerk_excused_step
        self.latched_step_count = self.latched_step_count + 1 if is_latched else 0
        # A robot that is speeding up at the latch goes on until it has its last commanded speed.
        if self.latched_step_count <= 1:
            self.max_latched_speed = speed + 0.15
        elif self.latched_step_count > SETTLING_SECONDS * RATE:
            self.max_latched_speed = min(self.max_latched_speed, speed + 0.02)
        # Past its limit the robot may stay or return, and go further only without valid state.
        position = plant.position[0]
        is_state_sent = self.fault != "dropout" and not self.is_shutting_down
        has_valid_state = is_state_sent and self.fault not in (*CORRUPTIONS, "stall", "late")
        if is_latched or not has_valid_state or position < plant.POSITION_LIMIT:
            self.allowed_position = max(position, plant.POSITION_LIMIT)
        is_crossing = position > plant.POSITION_LIMIT >= position - velocity[0] / RATE
        self.counts["past limit"] += position > plant.POSITION_LIMIT
        self.counts["near limit"] += position > plant.POSITION_LIMIT - 0.1
        # Without a veto, only a latch stops a base at its limit.
        may_cross = not (is_arm or self.model.veto) or self.step <= self.limit_excused_step
        invariants = {
            "never jumps": command_rate < MAX_COMMAND_RATE,
            "bounded acceleration": is_jerk_excused or acceleration < MAX_ARM_ACCELERATION,
            "no speed-up while latched": speed <= self.max_latched_speed or plant.is_paused,
            "stops when latched": self.latched_step_count < 0.8 * RATE or speed < 0.01,
            "passes no limit": may_cross or not is_crossing,
            "goes no further past a limit": position < self.allowed_position + 0.03,
            "raises no exception": Event.EXCEPTION not in self.gate.active_events,
        }
        return next((name for name, holds in invariants.items() if not holds), None)


@pytest.mark.parametrize("plant_class", [Base, Arm])
def test_robot_moves_smoothly_stops_when_latched_and_keeps_its_limit(plant_class):
    counts = Counter()
    for seed in range(EPISODE_COUNT // 2):
        episode = FaultEpisode(plant_class, seed)
        while episode.step < EPISODE_SECONDS * RATE:
            violation = episode.run_period()
            context = seed, episode.step, episode.fault, episode.gate.cause, episode.plant.velocity
            assert not violation, context
        counts += episode.counts
    # A gate that never let the robot move would satisfy the invariants trivially.
    assert counts[Mode.ACTIVE] > counts[Mode.LATCHED] / 2
    assert counts["resets"] > EPISODE_COUNT and counts["switch"] and counts["restart"]
    assert counts["near limit"] and (counts["past limit"] or plant_class is Arm)
