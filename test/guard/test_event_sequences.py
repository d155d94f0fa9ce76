"""The gate's invariants hold under random sequences of inputs."""

import math
import os
import random
from collections import Counter

from support.gate import PERIOD, TIMEOUT, A, B, CeilingVeto, GateHarness, P, Q, make_profile

from ood_monitor.guard.events import Event
from ood_monitor.protocol.verdict import Verdict

EPISODE_COUNT = int(os.environ.get("UNLUCKY_EPISODES", 6))
MAX_RATE = 20
# The second channel identifies the sender. It has no rate limit, and caution leaves it alone.
COMMAND = {A: {"min": -1, "max": 2, "max_rate": MAX_RATE}, B: {"min": -1, "max": 100}}
BACKUP, OPERATOR, CONTROLLER = 30, 60, 90
REPORTED_EVENTS = [Event.EXCEPTION, Event.OTHER_PUBLISHER, Event.SECOND_GATE]
CONSTANT = {"kind": "constant", "values": {A: 1, B: 0}}
CONTINGENCIES = [
    "stop",
    {"kind": "stop", "ramp": 0.2},
    CONSTANT,
    {"kind": "hold", "measured": {A: P}, "values": {B: 0}},
    {"kind": "damp", "measured": {A: Q}, "gain": 5, "values": {B: 0}},
    {"kind": "backup", "topic": "/backup", "last_resort": "stop"},
]


class RandomInputHarness(GateHarness):
    """Sends a gate random inputs, and checks the invariants on each command that it publishes."""

    def __init__(self, seed, contingency):
        self.rng = random.Random(seed)
        profile = make_profile(
            COMMAND,
            {P: {"min": -9, "max": 9}, Q: {}},
            contingency=contingency,
            novelty=self.rng.choice(["latch", "cautious"]),
            # A position can't be scaled.
            cautious={
                "scale": {A: 1 if contingency == CONTINGENCIES[3] else 0.5},
                "recover_after": 0.3,
            },
            operator={"topic": "/joy", "timeout": 0.05},
            verdict_timeout=0.2,
        )
        self.veto = CeilingVeto(1.5)
        super().__init__(profile, self.veto)
        # Recorded and not raised, since the gate would turn an exception into an event.
        self.violations = set()
        self.passed_counts = Counter()
        self.last_state_times = [-math.inf, -math.inf]
        self.outage_steps = dict.fromkeys([0, 1, "monitor", "controller", "backup", "clock"], 0)
        self.uses_hold = contingency == CONTINGENCIES[3]
        self.uses_ramp = contingency == CONTINGENCIES[1]
        self.last_send_time = -math.inf
        self.is_resetting = False
        self.robot_time = 0.0

    def check_invariant(self, holds, invariant):
        """Record `invariant` as violated unless it `holds`."""
        if not holds:
            self.violations.add(invariant)

    def publish_command(self, message):
        value, source_tag = message
        self.check_invariant(
            -1 <= value <= 2 and -1 <= source_tag <= 100, "finite and within limits"
        )
        # `hold` hands over from where the arm is measured, and the fault episodes check that.
        if self.sent and not (message == [0, 0] or self.uses_ramp or self.uses_hold):
            step = MAX_RATE * min(self.steady_time - self.last_send_time + PERIOD, 2 * PERIOD)
            self.check_invariant(abs(value - self.sent[-1][0]) <= step + 1e-6, "within rate limits")
        # A ramp starts from the applied command, whatever its source.
        if source_tag == CONTROLLER and not (self.uses_ramp and [message] == self.sent[-1:]):
            self.passed_counts[self.gate.mode.value] += 1
            self.check_invariant(self.gate.mode in ("active", "cautious"), "blocked unless engaged")
            self.check_invariant(
                self.robot_time - min(self.last_state_times) <= TIMEOUT + 1e-6, "state is fresh"
            )
            self.check_invariant(all(map(math.isfinite, self.state)), "state is finite")
        self.last_send_time = self.steady_time
        super().publish_command(message)

    def publish_mode(self, mode, cause):
        self.check_invariant(
            self.is_resetting or self.modes[-1:] != ["latched"], "only a reset unlatches"
        )
        super().publish_mode(mode, cause)

    def draw_boolean(self, probability):
        """Return True with this `probability`."""
        return self.rng.random() < probability

    def draw_value(self, deviation, outlier_probability=0.002):
        """Return a normal random value or, rarely, a huge or non-finite one."""
        if self.draw_boolean(outlier_probability):
            return self.rng.choice([math.nan, math.inf, -math.inf, 1e300, -1e300])
        return self.rng.gauss(0, deviation)

    def send_command(self, handler, source_tag):
        """Call `handler` with a random command that is tagged with `source_tag`."""
        # The controller's outliers latch, so frequent ones would leave little else to test.
        value = self.draw_value(1, 0.004 if source_tag == CONTROLLER else 0.1)
        message = [value, source_tag, 0][
            : 2 if self.draw_boolean(0.998) else self.rng.choice([1, 3])
        ]
        handler(message, *self.times)

    def send_state(self, index):
        """Send the gate a random value of state channel `index`."""
        self.state[index], self.last_state_times[index] = self.draw_value(0.5), self.robot_time
        self.gate.handle_state([index], [self.state[index]], *self.times)

    def try_reset(self):
        """Request a reset, during which the gate may leave the latched mode."""
        self.is_resetting = True
        self.reset()
        self.is_resetting = False

    def trigger_clock_jump(self):
        """Step the ROS clock by 100 s in a random direction, and tick."""
        self.ros_time += self.rng.choice([-100, 100])
        self.gate.handle_tick(*self.times)

    def trigger_veto_exception(self):
        """Send one command for which the veto raises an exception."""
        self.veto.ceiling = None
        self.send_command(self.gate.handle_command, CONTROLLER)
        self.veto.ceiling = 1.5

    def run_period(self):
        """Send one period's inputs in random order, each with its own probability."""
        for component, steps in self.outage_steps.items():
            self.outage_steps[component] = (
                self.rng.randrange(80) if self.draw_boolean(0.002) else max(steps - 1, 0)
            )
        gate = self.gate
        inputs = [
            (not self.outage_steps[0], lambda: self.send_state(0)),
            (not self.outage_steps[1], lambda: self.send_state(1)),
            (
                not self.outage_steps["monitor"],
                lambda: self.answer_samples(self.rng.choice([1, 2, None])),
            ),
            (
                not self.outage_steps["controller"],
                lambda: self.send_command(gate.handle_command, CONTROLLER),
            ),
            (
                not self.outage_steps["backup"],
                lambda: self.send_command(gate.handle_backup_command, BACKUP),
            ),
            (0.9, lambda: gate.handle_tick(*self.times)),
            (0.02, lambda: self.send_command(gate.handle_operator_command, OPERATOR)),
            (0.02, self.try_reset),
            (0.01 * bool(self.samples), lambda: self.inject_alarm(P)),
            (0.02, lambda: self.verdict_fields.update(score=0)),
            (0.02, lambda: self.unanswered and self.unanswered.pop()),
            (0.003, self.trigger_clock_jump),
            (0.002, self.trigger_veto_exception),
            (0.001, lambda: gate.handle_verdict(Verdict("other", 0, 0), *self.times)),
            (
                0.001,
                lambda: gate.report_event(self.rng.choice(REPORTED_EVENTS), "seen", *self.times),
            ),
        ]
        self.rng.shuffle(inputs)
        for probability, send_input in inputs:
            if self.draw_boolean(probability):
                send_input()
        self.steady_time += PERIOD
        if not self.outage_steps["clock"]:
            self.ros_time += PERIOD
            self.robot_time += PERIOD


def test_no_random_input_sequence_violates_an_invariant():
    passed_counts, modes = Counter(), Counter()
    for seed in range(EPISODE_COUNT):
        harness = RandomInputHarness(seed, CONTINGENCIES[seed % len(CONTINGENCIES)])
        for period in range(500):
            harness.run_period()
            assert not harness.violations, f"seed {seed}, period {period}"
        passed_counts += harness.passed_counts
        modes.update(harness.modes)
    # A gate that never became active would satisfy the invariants trivially.
    assert passed_counts["active"] > 300 and passed_counts["cautious"] > 10
    assert min(modes[mode] for mode in ("waiting", "active", "cautious", "latched")) >= 2
