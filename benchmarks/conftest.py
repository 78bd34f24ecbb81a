"""How every benchmark is timed, and the table of ratios that ends a run."""

import time
from collections import defaultdict

import pytest

import fastgd

PAUSE = 0.2  # seconds for the last contender's threads to stop spinning
SHORTEST_ROUND = 0.02
LONG_RUN = 2.5  # seconds; such a run is timed only once after its warm-up

RESULTS = defaultdict(dict)


@pytest.fixture
def race(benchmark):
    """Times one contender on one case, and returns its result.

    `setup` runs, untimed, before each call. `target` is the ratio of this contender's time to fastgd's
    that fastgd aims at.
    """

    def run(group, contender, function, *, rounds=3, setup=None, target=None):
        benchmark.group = group
        benchmark.extra_info.update(contender=contender, target=target, isa=fastgd.build_info()["isa"])
        prepare = (lambda: setup() and None) if setup else None
        if benchmark.disabled:
            return benchmark.pedantic(function, setup=prepare)
        time.sleep(PAUSE)
        seconds = _time_once(function, setup)
        if seconds < SHORTEST_ROUND * 10:
            seconds = _time_once(function, setup)
        calls = 1 if setup else max(1, int(SHORTEST_ROUND / seconds))
        rounds = 1 if seconds >= LONG_RUN else max(rounds, min(15, int(0.4 / (seconds * calls))))
        result = benchmark.pedantic(function, setup=prepare, rounds=rounds, iterations=calls)
        RESULTS[group][contender] = (benchmark.stats.stats.min, target)
        return result

    return run


def _time_once(function, setup):
    if setup:
        setup()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def pytest_terminal_summary(terminalreporter):
    if RESULTS:
        terminalreporter.section("time of each contender over fastgd's")
    for group, contenders in RESULTS.items():
        if "fastgd" in contenders:
            ours, _ = contenders["fastgd"]
            ratios = [
                f"{name} {seconds / ours:.2f}x" + (f" (target {target}x)" if target else "")
                for name, (seconds, target) in contenders.items()
                if name != "fastgd"
            ]
            terminalreporter.write_line(f"{group}: {ours * 1e3:.4g} ms; {', '.join(ratios)}")
