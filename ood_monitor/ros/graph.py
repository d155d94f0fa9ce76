"""Queries on the ROS graph: the types of topics, and the other nodes that use them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rclpy.node import Node

from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.profile.channels import find_source_topic
from ood_monitor.ros.topics import ROS_NAME_PATTERN, get_type_name, resolve_topic


def get_recorded_topic(profile: Profile, channel: str) -> tuple[str, str] | None:
    """Return the (topic, message type) that the profile records for `channel`.

    Returns None for a channel that was learned from a table, which has no types.
    """
    topic = find_source_topic(channel, profile.topics)
    if topic and (message_type := profile.topics[topic].type) and channel.startswith(f"{topic}/"):
        return topic, message_type
    return None


def find_topic(
    node: Node, channel: str, suffixes: tuple[str, ...] = ("",)
) -> tuple[str, str] | None:
    """Return the (topic, message type) of the longest prefix of `channel` that is in the graph.

    Each prefix is tried with each of `suffixes`, and returned without it. None if nothing matches.
    """
    types_by_topic = dict(node.get_topic_names_and_types())
    for topic in list_candidate_topics(channel):
        for suffix in suffixes:
            if types := types_by_topic.get(resolve_topic(node, topic + suffix)):
                return topic, types[0]
    return None


def list_candidate_topics(channel: str) -> list[str]:
    """Return the prefixes of `channel` that are valid topic names, longest first.

    Raises InputError if there is none.
    """
    prefixes = [channel[:end] for end in range(len(channel) - 1, 0, -1) if channel[end] == "/"]
    topics = [prefix for prefix in prefixes if ROS_NAME_PATTERN.fullmatch(prefix)]
    if not topics:
        raise InputError(
            f"the channel {channel!r} can't be read from a robot: name the table's columns "
            "/topic/field/path, or train from a bag"
        )
    return topics


def iter_type_mismatches(node: Node, inputs: list[Any], output: Any | None) -> Iterator[str]:
    """Yield a sentence for each peer of the `inputs` or the `output` that has another message type.

    `inputs` are the node's subscriptions, and `output` is its command publisher, if any.
    """
    endpoints = [(endpoint, "publishes", node.get_publishers_info_by_topic) for endpoint in inputs]
    if output:
        endpoints.append((output, "reads", node.get_subscriptions_info_by_topic))
    for endpoint, verb, list_peers in endpoints:
        expected_type = get_type_name(endpoint.msg_type)
        for peer in list_peers(endpoint.topic_name):
            if peer.topic_type != expected_type:
                description = (
                    f"{_get_node_name(peer)} {verb} {endpoint.topic_name} as {peer.topic_type}"
                )
                yield f"{description}, not {expected_type}"


def describe_other_publishers(node: Node, publisher: Any) -> str:
    """Return a sentence that names the other nodes on `publisher`'s topic, or "" if none."""
    topic = publisher.topic_name
    if node.count_publishers(topic) < 2:
        return ""
    names = [_get_node_name(endpoint) for endpoint in node.get_publishers_info_by_topic(topic)]
    with contextlib.suppress(ValueError):
        names.remove(node.get_fully_qualified_name())
    return f"{', '.join(names)} also publishes on {topic}" if names else ""


def _get_node_name(endpoint: Any) -> str:
    """Return the fully qualified name of the node that owns a topic endpoint."""
    if endpoint.node_name == "_NODE_NAME_UNKNOWN_":
        return "an unnamed node"
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
