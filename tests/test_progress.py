import logging

from semiseg.progress import tracked


def test_a_long_phase_is_logged_and_a_short_one_is_not(monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr("semiseg.progress.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with caplog.at_level(logging.INFO, "semiseg"):
        for title, seconds in (("Quick", 0.1), ("Slow", 2)):
            for _ in tracked(range(10), title, 10):
                clock[0] += seconds
    assert caplog.messages == ["Slow: 2/10, 00:16 left"]
