"""Subscribes to the topics of the state and of a watched command, and reads their channels."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rclpy.node import Node

from ood_monitor.profile import Profile
from ood_monitor.ros.graph import find_topic, get_recorded_topic
from ood_monitor.ros.topics import apply_namespace, create_best_effort_qos, load_interface
from ood_monitor.signals.fields import FieldReader, split_channel, to_seconds
from ood_monitor.signals.sources import get_topic_settings

StateCallback = Callable[[Sequence[int], Sequence[float], float], None]


class StateInputs:
    """The subscriptions for the state channels, and for the command channels if only watched.

    For each message, `on_state` receives the indices and values of the channels in it, and its
    header stamp in seconds (0 if unstamped). `resolved_names` maps each profile topic to its fully
    qualified name; entries passed in override this node's namespace and remapping.
    """

    def __init__(
        self,
        node: Node,
        profile: Profile,
        on_state: StateCallback,
        resolved_names: Mapping[str, str] | None = None,
    ) -> None:
        self._node, self._profile, self._on_state = node, profile, on_state
        watched_commands = profile.command if profile.guard.is_command_read_only else ()
        self._unsubscribed_channels = dict(enumerate([*profile.state, *watched_commands]))
        self.subscriptions: list[Any] = []
        self.resolved_names = dict(resolved_names or {})
        self.subscribe_to_new_topics()

    def subscribe_to_new_topics(self) -> None:
        """Subscribe to the topics whose types have become known since the last call."""
        indices_by_source = defaultdict(list)
        for index, channel in self._unsubscribed_channels.items():
            if source := get_recorded_topic(self._profile, channel) or find_topic(
                self._node, channel
            ):
                indices_by_source[source].append(index)
        for (topic, message_type), indices in indices_by_source.items():
            channels = [self._unsubscribed_channels.pop(index) for index in indices]
            self._subscribe_to_topic(topic, load_interface(message_type), indices, channels)

    def _subscribe_to_topic(
        self, topic: str, message_class: Any, indices: list[int], channels: list[str]
    ) -> None:
        """Subscribe to `topic`, which carries `channels` at the channel `indices`."""
        read_fields = FieldReader([split_channel(channel, [topic])[1] for channel in channels])
        is_stamped = message_class.get_fields_and_field_types().get("header") == "std_msgs/Header"

        def on_message(message: Any) -> None:
            """Pass the channels that are present in `message` to the state callback."""
            values = read_fields(message)
            stamp = to_seconds(message.header.stamp) if is_stamped else 0.0
            if None not in values:
                self._on_state(indices, values, stamp)
            elif present := [
                pair for pair in zip(indices, values, strict=True) if pair[1] is not None
            ]:
                self._on_state(
                    [index for index, _ in present], [value for _, value in present], stamp
                )

        qos = create_best_effort_qos(
            get_topic_settings(self._profile, channels[0]).rate or self._profile.rate
        )
        name = self.resolved_names.get(topic) or apply_namespace(self._node, topic)
        self.subscriptions.append(
            self._node.create_subscription(message_class, name, on_message, qos)
        )
        self.resolved_names[topic] = self.subscriptions[-1].topic_name
