"""A test harness for `LiveGate`."""

from support.gate import GateHarness

from ood_monitor.guard.latch import LatchStore
from ood_monitor.guard.live_gate import LiveGate


class LiveGateHarness(GateHarness):
    """A harness whose gate belongs to `live_gate`. Each input waited for `queue_delay` seconds."""

    def create_gate(self, model, codec=None, shadow=False):
        self.latch_store, self.queue_delay = LatchStore("robot"), 0.0
        self.live_gate = LiveGate(
            model,
            self,
            codec,
            self.latch_store,
            shadow=shadow,
            get_input_times=lambda: self.times,
            get_current_time=lambda: self.steady_time + self.queue_delay,
        )
        return self.live_gate.gate
