"""A minimal rclpy relay: the latency baseline for any Python node between controller and robot."""

import sys

import rclpy
from rclpy.signals import SignalHandlerOptions

from ood_monitor.ros.topics import load_interface

if __name__ == "__main__":
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("relay")
    message_type = load_interface(sys.argv[1])
    publisher = node.create_publisher(message_type, "relayed", 10)
    node.create_subscription(message_type, "relayed_request", publisher.publish, 10)
    rclpy.spin(node)
