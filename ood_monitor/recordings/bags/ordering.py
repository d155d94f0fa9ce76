"""Sorts a bag's messages by receive time, without interleaving the two sides of a clock jump."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ood_monitor.signals.arrivals import Arrivals, IndexArray
from ood_monitor.signals.samples import FloatArray

# Bounds the messages plus values buffered for sorting. Recorders write almost in order, but scripts
# may write one whole topic after another.
MAX_BUFFERED_ENTRY_COUNT = 2**22
# Bounds each yielded block, and so the memory that its consumers need.
MAX_BLOCK_MESSAGE_COUNT = 8192
# A larger backward step within one topic is a clock jump, not a race between recorder threads.
MAX_REORDER_SECONDS = 0.5


class OutOfOrderError(Exception):
    """A message is older than messages that have already left the reorder buffer."""


def sort_by_time(
    blocks: Iterable[tuple[Arrivals, IndexArray]], channel_count: int
) -> Iterator[Arrivals]:
    """Yield the arrivals of `blocks` in time order, starting afresh at each backward clock jump.

    `blocks` are in file order, each paired with the topic ID of each of its messages.
    """
    jump_detector, buffer = _ClockJumpDetector(), _ReorderBuffer(channel_count)
    for block, topic_ids in blocks:
        start = 0
        for jump_index in jump_detector.find_jumps(block.times, topic_ids):
            buffer.add_block(block.select_rows(np.arange(start, jump_index)))
            yield from buffer.release_until(np.inf)
            buffer, start = _ReorderBuffer(channel_count), jump_index
        buffer.add_block(block.select_rows(np.arange(start, len(topic_ids))) if start else block)
        yield from buffer.release_until(buffer.compute_release_time())
    yield from buffer.release_until(np.inf)


class _ReorderBuffer:
    """Holds the messages since the last clock jump that an older message might still follow."""

    def __init__(self, channel_count: int) -> None:
        self._blocks: list[Arrivals] = []
        self._latest_times = np.full(channel_count, -np.inf)
        self._released_time = -np.inf

    def add_block(self, block: Arrivals) -> None:
        """Buffer `block`, clamping its times to the last released time, and update channel times.

        Raises `OutOfOrderError` if a value is over `MAX_REORDER_SECONDS` older than that time.
        """
        times = np.repeat(block.times, np.diff(block.starts))
        if (times < self._released_time - MAX_REORDER_SECONDS).any():
            raise OutOfOrderError
        self._latest_times[block.channels] = times
        # Clamp slightly late messages, so that they do not look like a clock jump downstream.
        self._blocks.append(replace(block, times=np.maximum(block.times, self._released_time)))

    def compute_release_time(self) -> float:
        """Return the time up to which messages should be released now, or -inf for none.

        This is the time that every channel has reached, if that covers at least half of the buffer
        and so justifies a sort. A full buffer releases its older half regardless.
        """
        times = np.concatenate([block.times[::16] for block in self._blocks])
        median_time = float(np.sort(times)[(len(times) - 1) // 2])
        watermark = float(self._latest_times.min(initial=np.inf))
        if watermark >= median_time:
            return watermark
        is_full = (
            sum(len(block.times) + len(block.values) for block in self._blocks)
            > MAX_BUFFERED_ENTRY_COUNT
        )
        return median_time if is_full else -np.inf

    def release_until(self, end_time: float) -> Iterator[Arrivals]:
        """Remove the messages up to `end_time`, and yield them in sorted blocks."""
        if not self._blocks or end_time == -np.inf:
            return
        arrivals = Arrivals.concatenate(self._blocks)
        order = np.argsort(arrivals.times, kind="stable")
        release_count = int(np.searchsorted(arrivals.times[order], end_time, side="right"))
        self._blocks = [arrivals.select_rows(order[release_count:])]
        for start in range(0, release_count, MAX_BLOCK_MESSAGE_COUNT):
            block = arrivals.select_rows(
                order[start : min(release_count, start + MAX_BLOCK_MESSAGE_COUNT)]
            )
            self._released_time = float(block.times[-1])
            yield block


class _ClockJumpDetector:
    """Detects backward clock jumps from the latest receive time of each topic."""

    def __init__(self) -> None:
        self._latest_times: dict[int, float] = {}

    def find_jumps(self, times: FloatArray, topic_ids: IndexArray) -> Iterator[int]:
        """Yield the index of the first message after each backward clock jump.

        A jump is a step back of over `MAX_REORDER_SECONDS` within one topic. Each topic's latest
        time is stored for the next call.
        """
        latest_times = self._latest_times
        for index, (time, topic_id) in enumerate(
            zip(times.tolist(), topic_ids.tolist(), strict=True)
        ):
            if time < latest_times.get(topic_id, time) - MAX_REORDER_SECONDS:
                latest_times.clear()
                yield index
            latest_times[topic_id] = time
