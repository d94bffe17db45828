from streams.observer.lag import Lag


def test_lag_counts_from_the_oldest_end_that_is_not_reached(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr("streams.observer.lag.time.monotonic", lambda: clock[0])
    lag = Lag()
    for end in (4, 4, 10):
        lag.note_end(end)
        clock[0] += 1
    assert [lag.behind(offset) for offset in (0, 3, 9)] == [(9, 3), (6, 1), (0, 0)]
    assert lag.silent_seconds == 1
    lag.note_end(-1)
    assert lag.silent_seconds == 1
