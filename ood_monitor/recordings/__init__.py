"""Reads bags, tables and flight logs as aligned samples."""

from ood_monitor.recordings.bags.records import Damage
from ood_monitor.recordings.reading import (
    StreamItem,
    get_recording_days,
    read_samples,
    stream_recording,
    stream_samples,
)
from ood_monitor.recordings.sample_stream import BlackBoxCause, with_arrivals
from ood_monitor.signals.arrivals import Dropout

__all__ = [
    "BlackBoxCause",
    "Damage",
    "Dropout",
    "StreamItem",
    "get_recording_days",
    "read_samples",
    "stream_recording",
    "stream_samples",
    "with_arrivals",
]
