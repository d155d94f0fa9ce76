"""The demo's phases. Each prints only what it has observed, and raises on any other outcome."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ood_monitor_sim.demo.observer import SimulationObserver, UnexpectedOutcomeError
from ood_monitor_sim.recording import rollout

# The lengths of the phases, in steps of 20 ms.
HEALTHY_STEPS, RECOVERY_STEPS, NOISE_STEPS, CONTINGENCY_STEPS = 150, 150, 75, 100


class DemoConfig(NamedTuple):
    """The demo's robot-specific settings. An empty `noise_anomaly` skips that phase."""

    reckless_steps: int
    noise_anomaly: str
    fault_anomaly: str
    fault_description: str


JOINT_ROBOT_CONFIG = DemoConfig(
    reckless_steps=100,
    noise_anomaly="arno_usual_lag1",
    fault_anomaly="action_offset_severe",
    fault_description="it now pushes without being asked",
)
MOBILE_BASE_CONFIG = DemoConfig(
    reckless_steps=350,
    noise_anomaly="",
    fault_anomaly="motor_failure",
    fault_description="the left wheel stops turning",
)


class DemoSequence:
    """Runs and describes the demo's phases.

    `phase_titles` maps the index of each phase's first sample to its title.
    """

    def __init__(self, observer: SimulationObserver, print_line: Callable[[str], None]) -> None:
        self._observer, self._print_line = observer, print_line
        self._robot = observer.robot
        self._config = MOBILE_BASE_CONFIG if self._robot.make_env.is_mobile else JOINT_ROBOT_CONFIG
        self.phase_titles: dict[int, str] = {}

    def run_phases(self) -> None:
        """Run each phase in order: healthy, reckless driver, noise, motor fault, contingency."""
        self._run_healthy_phase()
        self._run_reckless_phase()
        if self._config.noise_anomaly:
            self._run_noise_phase()
        self._run_fault_phase()
        self._run_contingency_phase()

    def _run_healthy_phase(self) -> None:
        """Wait for active mode, require `HEALTHY_STEPS` steps with no alarm, and print counts."""
        observer = self._observer
        observer.wait_until(lambda: observer.mode == "active", "the gate to pass commands")
        self._begin_phase("healthy", "Healthy running: the controller drives, through the gate.")
        # A sample holds the preceding command, so the first one predates the active mode.
        unchanged = ~observer.collect_samples(HEALTHY_STEPS + 1).intervened[1:]
        self._require_outcome(observer.mode == "active" and not observer.alarm, "no alarm")
        self._print_line(
            f"   No alarm; {unchanged.sum()} of {len(unchanged)} commands passed unchanged."
        )

    def _run_reckless_phase(self) -> None:
        """Let the reckless policy drive, require a veto and no failure, and print the first veto.

        First checks that the policy fails without the gate. Afterward, restores the controller and
        requires the gate to return to active mode with no alarm.
        """
        observer, robot, steps = self._observer, self._robot, self._config.reckless_steps
        with robot.make_env() as env:
            unguarded_episode = rollout(env, robot.reckless_policy, robot.profile, steps, seed=0)
        self._require_outcome(unguarded_episode.failed, "a failure without the gate")
        previous_veto_count = len(observer.vetoes)
        observer.set_simulator_parameter("driver", "reckless")
        self._begin_phase(
            "reckless driver",
            f"A reckless driver takes over for {self._format_duration(steps)}. Unguarded, "
            f"{robot.failure_message} after {unguarded_episode.samples.time[-1]:.2f} s.",
        )
        observer.collect_samples(steps)
        observer.set_simulator_parameter("driver", "controller")
        vetoes = observer.vetoes[previous_veto_count:]
        self._require_outcome(bool(vetoes), "a veto")
        values = vetoes[0].status[0].values
        requested, applied = (
            ", ".join(
                f"{float(entry.value):+.2f}" for entry in values if entry.key.startswith(prefix)
            )
            for prefix in ("requested", "applied")
        )
        self._print_line(
            f"   {len(vetoes)} commands vetoed. The first asked for {requested} and got {applied}."
        )
        self.phase_titles[observer.sample_count] = "healthy"
        observer.collect_samples(RECOVERY_STEPS)
        observer.wait_until(lambda: observer.mode != "cautious", "the gate to leave cautious mode")
        self._require_outcome(
            observer.mode == "active" and not observer.alarm, "active mode and no alarm"
        )
        self._print_line("   No harm done, and the controller drives again.")

    def _run_noise_phase(self) -> None:
        """Inject correlated sensor noise, print its warning, and require active mode."""
        observer = self._observer
        # The reckless driver may have caused a warning of its own.
        observer.wait_until(lambda: not observer.warning, "the warning to clear")
        observer.set_simulator_parameter("anomaly", self._config.noise_anomaly)
        self._begin_phase(
            "AR noise",
            "AR noise injected: the sensors' noise turns correlated, and gets no louder.",
        )
        observer.wait_until(lambda: observer.warning, "the warning")
        self._print_line(f"   Warning after {self._format_delay(observer.warning_delay_steps)}.")
        self._print_line(f"   {observer.warning}")
        observer.collect_samples(NOISE_STEPS)
        self._require_outcome(observer.mode == "active", "the gate to stay active")
        self._print_line("   That does no harm, so the robot goes on.")

    def _run_fault_phase(self) -> None:
        """Inject the motor fault, wait for the alarm, and print its delay and message."""
        observer = self._observer
        observer.set_simulator_parameter("anomaly", self._config.fault_anomaly)
        self._begin_phase("motor fault", f"A motor fault: {self._config.fault_description}.")
        observer.wait_until(lambda: observer.alarm, "the alarm")
        self._print_line(f"   Alarm after {self._format_delay(observer.alarm_delay_steps)}.")
        self._print_line(f"   {observer.alarm}")

    def _format_delay(self, steps: int) -> str:
        """Return text such as "a delay of 5 steps (0.1 s)"."""
        return f"a delay of {steps} steps ({self._format_duration(steps)})"

    def _run_contingency_phase(self) -> None:
        """Wait for the latch, require every requested command to be blocked, and print the result.

        A `stop` contingency must also bring the robot to a standstill.
        """
        observer, contingency = self._observer, self._robot.profile.guard.contingency
        observer.wait_until(lambda: observer.mode == "latched", "the latch")
        kind = contingency and contingency.kind
        self._begin_phase(
            "contingency", f"The gate has latched, and the contingency ({kind}) drives."
        )
        # Skip the first half: samples from before the latch may still be in transit.
        latched_samples = observer.collect_samples(CONTINGENCY_STEPS)[CONTINGENCY_STEPS // 2 :]
        blocked = latched_samples.intervened | ~latched_samples.applied.any(axis=1)
        self._require_outcome(bool(blocked.all()), "every requested command to be blocked")
        if kind == "stop":
            travel_meters = float(np.ptp(latched_samples.state[-10:, :2], axis=0).max())
            self._require_outcome(travel_meters < 0.01, "a standstill")
        self._print_line(
            f"   The controller stayed blocked for {self._format_duration(CONTINGENCY_STEPS)}, "
            f"and the robot {'stands still' if kind == 'stop' else 'is unharmed'}."
        )

    def _begin_phase(self, title: str, description: str) -> None:
        """Record that the phase `title` starts at the next sample, and print `description`."""
        self.phase_titles[self._observer.sample_count] = title
        self._print_line(f"\n{description}")

    def _require_outcome(self, condition: bool, expectation: str) -> None:
        """Raise `UnexpectedOutcomeError`, naming `expectation`, unless `condition` is true."""
        if not condition:
            raise UnexpectedOutcomeError(
                f"the demo expected {expectation}; {self._observer.status_summary}"
            )

    def _format_duration(self, steps: int) -> str:
        """Return the duration of `steps` steps as text, such as "1.5 s"."""
        return f"{steps / self._robot.profile.rate:g} s"
