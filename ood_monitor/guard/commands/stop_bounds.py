"""The range within which a joint must be able to stop, from the limits on its measured position."""

import math

from ood_monitor.guard.commands.arm import ArmTracker
from ood_monitor.guard.commands.values import Values
from ood_monitor.model import Model
from ood_monitor.profile.regions import list_regions

# The command stops this fraction of the joint's tolerance short of a limit, for the servo's
# overshoot and steady error.
MARGIN_FRACTION = 0.5


def compute_stop_bounds(model: Model, arm: ArmTracker) -> tuple[Values, Values]:
    """Return, by command channel, the lowest and highest command that keeps the state's limits.

    The margin excludes no recorded command, if all kept the limit. An angle that wraps has no
    bounds, and a limit that the veto enforces gives none. A joint with an infinite `tolerance` has
    none either.
    """
    profile = model.profile
    low, high = [-math.inf] * len(profile.command), [math.inf] * len(profile.command)
    state_names = list(profile.state)
    forbidden_ranges = [
        (region.channels[0], *region.ranges[0])
        for region in list_regions(profile)
        if region.is_bound and not model.is_enforced_by_veto(region.name)
    ]
    for index, joint in arm.joints.items():
        recorded = joint.model
        if joint.angle_period or recorded.tolerance == math.inf:
            continue
        margin = MARGIN_FRACTION * recorded.tolerance
        for name, start, end in forbidden_ranges:
            if name != state_names[joint.state_index]:
                continue
            if start == -math.inf:
                low[index] = min(end + margin, recorded.low if recorded.low > end else math.inf)
            else:
                is_within = recorded.high < start
                high[index] = max(start - margin, recorded.high if is_within else -math.inf)
    return low, high
