import sys
import threading

import pytest

from ood_monitor.utils.threads import map_in_threads, map_with_prefetch


def test_results_keep_their_order_and_nested_calls_start_no_threads():
    def run_nested(number):
        inner = map_in_threads(lambda _: threading.get_ident(), range(3))
        return number, set(inner) == {threading.get_ident()}

    assert map_in_threads(run_nested, range(20)) == [(number, True) for number in range(20)]


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: 1 / number, [1, 0, 2])


@pytest.mark.parametrize("count", [0, 2, 20])
def test_results_before_a_failing_iterator_are_delivered(count):
    def generate_items():
        yield from range(count)
        raise OSError("damaged")

    results, interval = [], sys.getswitchinterval()
    with pytest.raises(OSError, match="damaged"):
        results.extend(map_with_prefetch(str, generate_items()))
    assert results == [(number, str(number)) for number in range(count)]
    assert sys.getswitchinterval() == pytest.approx(interval)
