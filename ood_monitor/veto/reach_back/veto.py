"""The reach-back veto, which connects the gate's samples and commands to the kernels."""

import math
from collections.abc import Sequence

import numpy as np

from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.model.veto.records import get_base_array
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import Region, list_regions
from ood_monitor.signals.samples import (
    HEADER_WIDTH,
    RESTART_COLUMN,
    FloatArray,
    Samples,
    get_row_width,
)
from ood_monitor.utils.jit import jit_kernel
from ood_monitor.veto.interface import (
    CommandValues,
    StopOverrun,
    VetoResult,
    make_unobserved_result,
)
from ood_monitor.veto.reach_back.context import ReachBackContext, make_context, set_command_limits
from ood_monitor.veto.reach_back.observer import update_estimate
from ood_monitor.veto.reach_back.search import select_command
from ood_monitor.veto.reach_back.stops import update_stop_overrun

# A stop that ends more than this many reserves beyond its prediction is reported.
MAX_OVERRUN_RESERVES = 0.75
# For this long after such a stop, the next ones are expected to overrun as far.
OVERRUN_MEMORY_SECONDS = 60.0
# The clearance to keep, as a multiple of a prediction error that was observed.
SAFETY_FACTOR = 2.0
# A drift is corrected over this long. Correcting it within one sample would amplify sensor noise.
DRIFT_CORRECTION_SECONDS = 0.25


@jit_kernel()
def _observe_sample(
    contexts: Sequence[ReachBackContext], state: FloatArray, applied: FloatArray, is_restart: bool
) -> None:
    """Call `update_estimate` on `contexts[0]`, since an array is faster to pass than a record."""
    update_estimate(contexts[0], state, applied, is_restart)


class ReachBackVeto:
    """Replaces a command after which recovery would enter a reserve by the nearest that passes."""

    kind = "reach_back"

    def __init__(self, component: ReachBackComponent, profile: Profile) -> None:
        self.margin = 1.0
        context = make_context(component.parameters)
        set_command_limits(context, profile)
        self._contexts = get_base_array(context)
        self._parameters = parameters = context.parameters
        self._workspace = workspace = context.workspace
        workspace.drift_hold_samples = round(DRIFT_CORRECTION_SECONDS * profile.rate)
        self._only_slows = bool(parameters.only_slows)
        self._has_position_axes = bool(parameters.holds_position.any())
        self.holds_positions = self._only_slows and self._has_position_axes
        self._regions = list_regions(profile)
        self._overrun_memory_samples = OVERRUN_MEMORY_SECONDS * profile.rate
        self._has_observed = False
        # While the estimate is rolled forward: by how many samples, and the values to restore.
        self._rolled_step_count = 0
        self._rolled_arrays = workspace.estimate, workspace.unmeasured_path_length
        self._observed_arrays: list[FloatArray] = []
        # The number of coming samples whose commands were selected from a rolled estimate.
        self._late_sample_count = 0
        self.reset_baseline()
        # Kernels get only these buffers, so that no caller's array type makes them compile again.
        state_count, command_count = len(profile.state), len(profile.command)
        self._row = np.zeros(get_row_width(state_count, command_count))
        self._state = self._row[HEADER_WIDTH : HEADER_WIDTH + state_count]
        self._applied = self._row[-command_count:]
        self._request = workspace.request[:command_count]
        self._substitute_low = workspace.substitute_low[:command_count]
        self._substitute_high = workspace.substitute_high[:command_count]
        self._selected = workspace.selected[:command_count]
        self._command_in_force = workspace.estimate[parameters.state_count :][:command_count]

    @property
    def tightest_region(self) -> Region | None:
        """The region that caused the latest veto, or None for a limit that training added."""
        return self._get_region(self._workspace.tightest_limit)

    def warm_up(self) -> None:
        """Compile the kernels on an empty context, so that no later call has to."""
        contexts = get_base_array(make_context())
        _observe_sample(contexts, self._state, self._applied, True)
        if self._only_slows:
            update_stop_overrun(contexts, self._applied, True, False)
        select_command(contexts)

    def reset_baseline(self) -> None:
        """Discard the remembered overrun, and the clearances that later stops are compared with."""
        self._worst_overrun, self._overrun_expiry_samples = 0.0, 0.0
        self._workspace.baseline_clearance[:] = -math.inf

    def observe(self, samples: Samples) -> StopOverrun | None:
        """Undo any `roll_forward`, and update the estimate from each of `samples`.

        A veto that only slows also checks the stops, and returns the latest overrun report, if any.
        """
        if self._rolled_step_count:
            self._roll_back()
        rows, report = samples.rows, None
        for index in range(len(rows)):
            self._row[:] = rows[index]
            is_restart = not self._has_observed or self._row.item(RESTART_COLUMN) > 0
            _observe_sample(self._contexts, self._state, self._applied, is_restart)
            self._has_observed = True
            if self._only_slows:
                is_late = self._late_sample_count > 0
                self._late_sample_count -= is_late
                overrun = update_stop_overrun(self._contexts, self._applied, is_restart, is_late)
                if overrun > MAX_OVERRUN_RESERVES or self._worst_overrun:
                    report = self._record_overrun(overrun) or report
        return report

    def roll_forward(self, commands: Sequence[CommandValues]) -> None:
        """Advance the estimate by one unmeasured sample for each command, until `observe`."""
        if not self._rolled_step_count:
            self._observed_arrays = [array.copy() for array in self._rolled_arrays]
        self._rolled_step_count += len(commands)
        self._state[:] = math.nan
        for command in commands:
            self._applied[:] = command
            _observe_sample(self._contexts, self._state, self._applied, False)

    def filter(
        self,
        command: CommandValues,
        low: CommandValues,
        high: CommandValues,
        previous: CommandValues | None = None,
    ) -> VetoResult:
        """Return the decision on `command`, with any substitute within `low` and `high`.

        Updates `margin`. With position axes, `previous` replaces the estimate's command in force.
        """
        if not self._has_observed:
            return make_unobserved_result(command)
        if self._has_position_axes and previous is not None:
            self._command_in_force[:] = previous
        self._request[:], self._substitute_low[:], self._substitute_high[:] = command, low, high
        self.margin, vetoed, is_safe = select_command(self._contexts)
        return VetoResult(
            self._selected.copy() if vetoed else command, self.margin, vetoed, is_safe
        )

    def _roll_back(self) -> None:
        """Restore the estimate of the latest sample, undoing `roll_forward`.

        The samples that were predicted, and one more, will count as late.
        """
        for array, observed in zip(self._rolled_arrays, self._observed_arrays, strict=True):
            array[:] = observed
        self._workspace.samples_since_request -= self._rolled_step_count
        self._late_sample_count, self._rolled_step_count = self._rolled_step_count + 1, 0

    def _record_overrun(self, overrun: float) -> StopOverrun | None:
        """Remember one sample's `overrun`, in reserves, and return a report if one is due.

        One is due if it is excessive, or if the worst recent overrun could now cross a limit.
        """
        workspace, is_excessive = self._workspace, overrun > MAX_OVERRUN_RESERVES
        if is_excessive:
            self._overrun_expiry_samples = self._overrun_memory_samples
        else:
            self._overrun_expiry_samples -= 1
        has_expired = self._overrun_expiry_samples <= 0
        self._worst_overrun = 0.0 if has_expired else max(self._worst_overrun, overrun)
        is_near = bool(workspace.nearest_stop_clearance < SAFETY_FACTOR * self._worst_overrun)
        region = self._get_region(workspace.nearest_limit if is_near else workspace.overrun_limit)
        if region is None or not (is_near or is_excessive):
            return None
        text = f"a stop overran its prediction by {self._worst_overrun:.1f} times the reserve"
        if is_near:
            text += f", and {region.name} is near"
        return StopOverrun(text, region.channels, is_near)

    def _get_region(self, limit: int) -> Region | None:
        """Return the profile's region for a limit's index, or None if training added the limit."""
        number = self._parameters.region_number[limit]
        return self._regions[number - 1] if number else None
