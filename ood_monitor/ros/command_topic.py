"""The topic that the gate guards, and the subscriptions to the topics with commands for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy

from ood_monitor.guard.codecs import create_message_codec, get_command_topic
from ood_monitor.guard.codecs.base import Codec
from ood_monitor.profile import Profile
from ood_monitor.ros.graph import find_topic, get_recorded_topic
from ood_monitor.ros.process import SpinningNode
from ood_monitor.ros.topics import apply_namespace, compute_queue_depth, load_interface
from ood_monitor.signals.sources import get_topic_settings

REQUEST_SUFFIX = "_request"
TRAJECTORY_TYPE_NAME = "trajectory_msgs/msg/JointTrajectory"


@dataclass(frozen=True)
class CommandTopic:
    """The guarded topic. `profile` lists it with its type, even for a model trained on a table."""

    node: SpinningNode
    name: str
    message_class: Any
    profile: Profile

    @classmethod
    def find_topic(cls, node: SpinningNode, profile: Profile) -> CommandTopic | None:
        """Return the guarded topic, or None while neither `profile` nor the graph has its type."""
        if action := profile.guard.action:
            return cls.from_type_name(node, profile, action.trajectory_topic, TRAJECTORY_TYPE_NAME)
        channel = next(iter(profile.command))
        name_and_type = get_recorded_topic(profile, channel) or find_topic(
            node, channel, (REQUEST_SUFFIX, "")
        )
        return cls.from_type_name(node, profile, *name_and_type) if name_and_type else None

    @classmethod
    def from_type_name(
        cls, node: SpinningNode, profile: Profile, name: str, type_name: str
    ) -> CommandTopic:
        """Return the guarded topic `name`. Raises InputError if the commands span two topics."""
        if not (profile.guard.action or get_recorded_topic(profile, next(iter(profile.command)))):
            profile = _add_command_topic(profile, name, type_name)
        get_command_topic(profile)
        return cls(node, name, load_interface(type_name), profile)

    def create_codec(self) -> Codec:
        """Return a codec for this topic's messages, which stamps them with the node's clock."""
        return create_message_codec(
            self.profile, self.message_class, lambda: self.node.get_clock().now().to_msg()
        )

    def subscribe_to_source(
        self, topic: str, callback: Callable[[Any], None]
    ) -> CommandSubscription:
        """Subscribe `callback` to `topic`, which carries commands of this topic's type."""
        settings = get_topic_settings(self.profile, next(iter(self.profile.command)))
        node = self.node
        subscribe = partial(
            node.create_subscription, self.message_class, apply_namespace(node, topic), callback
        )
        queue_depth = compute_queue_depth(settings.rate or self.profile.rate)
        return CommandSubscription(node, subscribe, queue_depth)


class CommandSubscription:
    """A subscription that is reliable where possible, so that no single trajectory or stop is lost.

    A reliable subscription does not match a best-effort publisher, so it adapts while one exists.
    """

    def __init__(
        self, node: SpinningNode, subscribe: Callable[[QoSProfile], Any], queue_depth: int
    ) -> None:
        self._node, self._subscribe, self._queue_depth = node, subscribe, queue_depth
        self._reliability = ReliabilityPolicy.RELIABLE
        self.subscription = subscribe(QoSProfile(depth=queue_depth))

    def match_publisher_reliability(self) -> None:
        """Resubscribe as best effort if any publisher is, and as reliable once none is."""
        publishers = self._node.get_publishers_info_by_topic(self.subscription.topic_name)
        reliability = ReliabilityPolicy.BEST_EFFORT
        if all(publisher.qos_profile.reliability != reliability for publisher in publishers):
            reliability = ReliabilityPolicy.RELIABLE
        if reliability != self._reliability:
            self._node.destroy_subscription(self.subscription)
            qos = QoSProfile(depth=self._queue_depth, reliability=reliability)
            self.subscription, self._reliability = self._subscribe(qos), reliability


def _add_command_topic(profile: Profile, topic: str, type_name: str) -> Profile:
    """Return `profile` with an entry for `topic` and its type, replacing any entries below it.

    A table does not show where a topic's name ends, so it may list `/cmd_vel/linear` as a topic.
    """
    command_settings = get_topic_settings(profile, next(iter(profile.command)))
    topics = {
        name: settings
        for name, settings in profile.topics.items()
        if not name.startswith(f"{topic}/")
    }
    topics[topic] = command_settings.model_copy(update={"type": type_name})
    return profile.model_copy(update={"topics": topics})
