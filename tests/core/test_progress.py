from hookop.core.progress import Attempts, Limits, failed


def test_a_delay_of_zero_means_now_but_not_for_ever():
    attempts, delays = Attempts(), []
    for _ in range(30):
        attempts = failed(attempts, "not yet", 0, Limits(), now=100)
        delays.append(attempts.due - 100)
    assert delays[:10] == [0] * 10
    assert delays == sorted(delays) and delays[-1] == 1
