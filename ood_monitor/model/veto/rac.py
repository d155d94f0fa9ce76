"""The trained values of a reversibility-aware control (RAC) veto."""

from dataclasses import dataclass

from ood_monitor.model.component import declare_array, declare_setting
from ood_monitor.model.veto.base import CalibratedVetoComponent
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import FloatArray

# The score of a fully reversible command: its result is as likely to precede it as to follow it.
REVERSIBLE_SCORE = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class RacComponent(CalibratedVetoComponent):
    """A three-layer network that scores a command's reversibility, and the veto's threshold.

    Its inputs are the state's features, the `delay_samples` pending commands, and the request.
    """

    kind: str = "rac"
    # A command that scores below this is vetoed.
    threshold: float
    # The samples between sending a command and its first effect on the state.
    delay_samples: int = declare_setting("delay")
    first_weights: FloatArray = declare_array("input", "first_hidden")
    first_bias: FloatArray = declare_array("first_hidden")
    second_weights: FloatArray = declare_array("first_hidden", "second_hidden")
    second_bias: FloatArray = declare_array("second_hidden")
    last_weights: FloatArray = declare_array("second_hidden", 1)
    last_bias: FloatArray = declare_array(1)
    # The minimum and the maximum of each command channel in the exploration runs.
    explored_range: FloatArray = declare_array(2, "command", key="explored")

    def validate(self) -> None:
        """Raise ValueError if the threshold or the delay is out of range."""
        if not 0 <= self.threshold < REVERSIBLE_SCORE:
            raise ValueError(
                f"threshold is {self.threshold}, expected 0 <= threshold < {REVERSIBLE_SCORE}"
            )
        if self.delay_samples < 0:
            raise ValueError(f"delay is {self.delay_samples}, expected at least 0")

    def check_profile(self, profile: Profile) -> None:
        """Raise ValueError unless the network's inputs match the profile's channels."""
        command_count = len(profile.command)
        if (column_count := self.explored_range.shape[1]) != command_count:
            raise ValueError(f"explored has {column_count} columns, expected {command_count}")
        # An angle gives a sine and a cosine, and a cumulative channel gives no feature.
        feature_count = sum(
            2 if channel.period else channel.kind != "cumulative"
            for channel in profile.state.values()
        )
        input_count = feature_count + (self.delay_samples + 1) * command_count
        if (row_count := len(self.first_weights)) != input_count:
            raise ValueError(f"first_weights has {row_count} rows, expected {input_count}")
