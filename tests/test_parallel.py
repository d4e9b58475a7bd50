import threading

from semiseg.parallel import in_threads


def test_results_keep_their_order_and_a_large_item_runs_alone():
    def work(item):
        return item, threading.current_thread() is threading.main_thread()

    assert list(in_threads(work, range(9), 2, lambda item: item % 4 == 3)) == [(n, n % 4 == 3) for n in range(9)]
