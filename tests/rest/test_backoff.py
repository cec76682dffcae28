from ctrlpy.rest import Backoff


def test_waits_double_up_to_the_cap_with_jitter_and_start_over():
    backoff = Backoff(1, 4)
    waits = [backoff.next() for _ in range(2000)]
    assert 0.5 <= waits[0] <= 1 <= waits[1] <= 2
    assert 2 <= min(waits[2:]) < max(waits) <= 4
    backoff.reset()
    assert backoff.next() <= 1
