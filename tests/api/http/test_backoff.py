from wakeful_api.http.backoff import backoff_delay


def test_the_delay_doubles_up_to_its_limit_and_never_overflows():
    delays = [backoff_delay(attempt, initial_s=0.5, max_s=3) for attempt in (0, 1, 2, 3, 10**6)]
    assert delays == [0.5, 1, 2, 3, 3]


def test_jitter_only_shortens_the_delay():
    delays = {backoff_delay(9, initial_s=1, max_s=4, jitter=0.5) for _ in range(50)}
    assert len(delays) > 1
    assert 2 <= min(delays) <= max(delays) <= 4
