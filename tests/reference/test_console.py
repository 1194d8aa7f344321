from rsdet_reference.console import progress_bar


def test_a_log_gets_a_line_of_progress_every_ten_seconds(capsys):
    now = 0
    with progress_bar(quiet=True) as bar:
        bar.get_time = lambda: now
        for _ in bar.track(range(25), description="Scanning [a]"):
            now += 1
    assert capsys.readouterr().err.splitlines() == [
        "Scanning [a]  40%, 0:00:15 left",
        "Scanning [a]  80%, 0:00:05 left",
    ]
