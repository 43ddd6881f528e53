import time

from ctfix.batch.refresh import refreshing
from tests.pipeline.scans import wait_for


def test_many_requests_share_a_few_refreshes_and_the_last_is_answered():
    state, seen = 0, []

    def refresh():
        seen.append(state)
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass

    with refreshing(refresh) as mark_stale:
        while state < 200:
            state += 1
            mark_stale()
            time.sleep(0.0005)
        wait_for(lambda: 200 in seen)
    assert len(seen) < 50
