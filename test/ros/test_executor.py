import time

import pytest
from std_msgs.msg import Int32
from std_srvs.srv import Trigger

from ood_monitor.ros.process import SpinningNode


@pytest.fixture
def node(probe):
    node = SpinningNode(f"spinner_{probe.namespace[1:]}")
    yield node
    node.destroy_node()


def create_loopback_topic(node, probe, topic, callback):
    """Subscribe `callback` to `topic`, and return a publisher that has matched it."""
    publisher = node.create_publisher(Int32, f"{probe.namespace}/{topic}", 100)
    node.create_subscription(Int32, publisher.topic_name, callback, 100)
    probe.wait_until(publisher.get_subscription_count)
    return publisher


def test_a_backlog_is_dispatched_in_arrival_order_before_other_calls(node, probe):
    dispatched, times = [], []

    def on_message(message):
        dispatched.append(message.data)
        times.append(node.spinner.now)

    first, second = (create_loopback_topic(node, probe, topic, on_message) for topic in "ab")
    node.spinner.defer_call(lambda: dispatched.append("deferred"))
    node.spinner.schedule_periodic(1000, lambda: dispatched.append("periodic"))
    for number, publisher in enumerate([second, first, first, second, first, second, second]):
        publisher.publish(Int32(data=number))
    published = time.monotonic()
    time.sleep(0.05)
    while "deferred" not in dispatched:
        node.spinner.spin_once()
    assert dispatched == [*range(7), "periodic", "deferred"]
    assert times == sorted(times)
    assert times[-1] < published + 0.04


def test_the_queue_delay_bound_does_not_rely_on_message_timestamps(node, probe):
    delays = []
    publisher = create_loopback_topic(
        node, probe, "a", lambda _: delays.append(node.spinner.get_max_queue_delay())
    )
    node.spinner.spin_once()
    time.sleep(0.3)
    # Some middleware stamps every queued message as if it had only come now.
    publisher.publish(Int32())
    while not delays:
        node.spinner.spin_once()
    assert delays[0] > 0.2


def test_a_flooded_topic_does_not_starve_periodic_or_deferred_calls(node, probe):
    publisher = create_loopback_topic(
        node, probe, "flood", lambda message: publisher.publish(message)
    )
    publisher.publish(Int32())
    calls = []
    node.spinner.schedule_periodic(
        0.01, lambda: node.spinner.defer_call(lambda: calls.append(node.spinner.now))
    )
    while len(calls) < 5:
        node.spinner.spin_once()
    assert calls == sorted(set(calls))


def test_a_deferred_call_waits_for_the_idle_delay(node, probe, monkeypatch):
    dispatched = []
    monkeypatch.setattr(
        node.spinner, "_wait_for_message", lambda timeout: dispatched.append("waited")
    )
    monkeypatch.setattr(node.spinner, "_next_due_time", float("inf"))
    create_loopback_topic(node, probe, "a", lambda _: dispatched.append("message")).publish(Int32())
    while "message" not in dispatched:
        node.spinner.spin_once()
    node.spinner.defer_call(lambda: dispatched.append("deferred"))
    for idle_delay_seconds in (1000, 0):
        node.spinner.idle_delay_seconds = idle_delay_seconds
        node.spinner.spin_once()
    assert dispatched[-3:] == ["message", "waited", "deferred"]


def test_prompt_services_and_clients_do_not_wait_for_the_periodic_poll(node, probe, monkeypatch):
    name = f"{probe.namespace}/prompt"
    service = node.create_service(Trigger, name, lambda *_: Trigger.Response(message="served"))
    client, completions = node.create_client(Trigger, name), []
    node.spinner.serve_promptly([service], [client], lambda: completions.append(future.done()))
    probe.wait_until(client.service_is_ready)
    next_poll_time = time.monotonic() + 30
    monkeypatch.setattr(node.spinner, "_next_due_time", next_poll_time)
    future = client.call_async(Trigger.Request())
    while not future.done():
        node.spinner.spin_once()
    assert time.monotonic() < next_poll_time
    assert future.result().message == "served" and completions[-1]
