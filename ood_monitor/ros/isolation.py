"""Isolates the DDS traffic of the demo, benchmarks and tests from robots and from each other."""

import os
import random
import socket

from ood_monitor.errors import InputError

# Higher domains use Linux's ephemeral ports, and 0 is where most robots are.
DOMAIN_IDS = range(1, 102)

_domain_locks: list[socket.socket] = []


def make_isolated_environment() -> dict[str, str]:
    """Return a copy of `os.environ` that confines DDS to loopback and to an unused domain.

    The domain stays locked until this process ends.
    """
    environment = {
        **os.environ,
        "ROS_DOMAIN_ID": str(_lock_unused_domain()),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
    }
    if environment.get("ROS_DISTRO") == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"
    return environment


def _lock_unused_domain() -> int:
    """Lock and return a domain ID that nothing on this machine uses, or raise InputError.

    Skips the current ROS_DOMAIN_ID. The lock is held until the process exits.
    """
    for domain in random.sample(DOMAIN_IDS, len(DOMAIN_IDS)):
        if str(domain) == os.environ.get("ROS_DOMAIN_ID"):
            continue
        lock = socket.socket(socket.AF_UNIX)
        try:
            # An abstract socket is a lock that the kernel releases however its process ends.
            lock.bind(f"\0ood_monitor/domain/{domain}")
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.bind(("127.0.0.1", _get_first_participant_port(domain)))
        except OSError:
            lock.close()
        else:
            _domain_locks.append(lock)
            return domain
    raise InputError("every ROS domain on this machine is in use")


def _get_first_participant_port(domain: int) -> int:
    """Return the UDP discovery port that RTPS assigns to the first participant in `domain`."""
    return 7410 + 250 * domain
