"""The interface through which the gate decodes and builds commands of any message type."""

from dataclasses import dataclass
from typing import Any, Protocol

from ood_monitor.guard.commands.trajectory import Trajectory
from ood_monitor.guard.commands.values import InvalidCommandError, Values, check_finite
from ood_monitor.profile import Profile


@dataclass(slots=True)
class Request:
    """A decoded, valid command: the original `message` and one value for each command channel.

    `absent` holds the indices of the channels that a partial message omits. A non-empty
    `rewrite_reason` says why the values must be sent in a rebuilt message, not in the original. For
    a trajectory, `stamp` is its header stamp in seconds, and `age` is the gate's clock minus that
    stamp; both are 0 if it is unstamped.
    """

    message: Any
    values: Values
    absent: tuple[int, ...] = ()
    rewrite_reason: str = ""
    trajectory: Trajectory | None = None
    stamp: float = 0.0
    age: float = 0.0


class Codec(Protocol):
    """Converts between command messages and channel values, in the profile's channel order.

    `message_defaults` is JSON-serializable. It holds the frame ID and the non-channel field values
    learned from the controller's messages, which are used to fill the gate's own messages.
    """

    message_defaults: dict[str, Any]

    def decode_message(self, message: Any) -> Request:
        """Return `message` as a validated Request, or raise InvalidCommandError."""

    def rewrite_message(self, request: Request, values: Values) -> Any:
        """Return a copy of the request's message, with the same stamp, that carries `values`."""

    def build_message(self, values: Values) -> Any:
        """Return a new message that carries `values`, stamped with the current time.

        Returns None until the codec has learned how to fill the non-channel fields.
        """

    def build_trajectory_message(self, trajectory: Trajectory) -> Any:
        """Return a message that carries all of `trajectory`; None if the type has no points."""
        return None


class ListCodec(Codec):
    """The codec for use without ROS: a command is a sequence of numbers in channel order."""

    def __init__(self, profile: Profile) -> None:
        self.message_defaults: dict[str, Any] = {}
        self._channel_names = list(profile.command)

    def decode_message(self, message: Any) -> Request:
        """Return `message` as a request, after checking its length and that it is finite."""
        values = list(map(float, message))
        if len(values) != len(self._channel_names):
            raise InvalidCommandError(
                f"it has {len(values)} values, not {len(self._channel_names)}"
            )
        check_finite(values, self._channel_names)
        return Request(message, values)

    def rewrite_message(self, request: Request, values: Values) -> Values:
        """Return a copy of `values`."""
        return self.build_message(values)

    def build_message(self, values: Values) -> Values:
        """Return a copy of `values`."""
        return values[:]
