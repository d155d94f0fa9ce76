"""With this directory on PYTHONPATH, signals inject faults into a real monitor's detectors.

SIGUSR1 makes the next block raise. SIGUSR2 toggles a delay on each sample.
"""

import signal
import sys
import time

DELAY_PER_SAMPLE_SECONDS = 0.03
active_faults = set()


def toggle_fault(signal_number, _):
    """Patch `Monitor` on first use, and toggle the fault that `signal_number` stands for."""
    monitor = sys.modules["ood_monitor.detection.monitor"].Monitor
    if not hasattr(monitor, "original_assess"):
        monitor.original_assess, monitor.assess = monitor.assess, assess_with_faults
    active_faults.symmetric_difference_update({signal_number})


def assess_with_faults(monitor, samples):
    """Raise or sleep as the active faults require, then call the original method."""
    if signal.SIGUSR1 in active_faults:
        active_faults.remove(signal.SIGUSR1)
        raise ArithmeticError("injected")
    for _ in range(len(samples)):
        if signal.SIGUSR2 in active_faults:
            time.sleep(DELAY_PER_SAMPLE_SECONDS)
    return monitor.original_assess(samples)


signal.signal(signal.SIGUSR1, toggle_fault)
signal.signal(signal.SIGUSR2, toggle_fault)
