import numpy  # noqa: F401  Loads a BLAS.
import threadpoolctl

from research.base.parallel import core_count, one_blas_thread, thread_map


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def test_blas_gets_its_threads_back_when_the_last_user_leaves():
    with threadpoolctl.threadpool_limits(2):
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert 1 in blas_threads()
        assert blas_threads() == {2}


def test_a_map_keeps_order_and_reads_only_a_little_ahead():
    items = iter(range(1000))
    results = thread_map(str, items)
    assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(items) <= 4 + 2 * core_count()
