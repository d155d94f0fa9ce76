"""Runs work that releases the GIL, such as kernels and numpy calls, on several cores."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

# Each thread holds its own intermediate results, so more would cost memory for little gain.
MAX_THREAD_COUNT = 5
THREAD_NAME_PREFIX = "ood_worker"
# Bounds the memory of results that are computed before the caller needs them.
PREFETCH_ITEM_COUNT = 4
# With Python's default, a thread waits 5 ms for the GIL after each of its kernels.
SWITCH_INTERVAL_SECONDS = 5e-5

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each item, in order, computed in a thread pool.

    A call from one of the pool's threads runs sequentially.
    """
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(THREAD_NAME_PREFIX):
        return [function(item) for item in items]
    thread_count = min(len(os.sched_getaffinity(0)), MAX_THREAD_COUNT)
    pool = ThreadPoolExecutor(thread_count, THREAD_NAME_PREFIX)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Yield `(item, function(item))`, which a background thread computes a few items ahead.

    If `items` raises, the results of the earlier items are yielded first. The process-wide GIL
    switch interval is lowered until the generator finishes.
    """
    pending: deque[tuple[Item, Future[Result]]] = deque()
    pool, previous_interval = ThreadPoolExecutor(1), sys.getswitchinterval()

    def drain_results(remaining_count: int) -> Iterator[tuple[Item, Result]]:
        """Remove, wait for and yield the oldest pending results, until `remaining_count` remain."""
        while len(pending) > remaining_count:
            item, future = pending.popleft()
            yield item, future.result()

    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    try:
        iterator = iter(items)
        while True:
            try:
                item = next(iterator)
            except Exception as error:
                yield from drain_results(0)
                if isinstance(error, StopIteration):
                    return
                raise
            pending.append((item, pool.submit(function, item)))
            yield from drain_results(PREFETCH_ITEM_COUNT)
    finally:
        sys.setswitchinterval(previous_interval)
        pool.shutdown(cancel_futures=True)
