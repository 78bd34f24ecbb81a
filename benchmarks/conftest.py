"""How every benchmark is timed, and the table of ratios that ends a run.

`pytest benchmarks -m "not runner_up"` times only fastgd and the fastest peer of each case.
"""

import time
from collections import defaultdict

import pytest
from interpreters import Peer

import fastgd

PAUSE = 0.2  # seconds for the last contender's threads to stop spinning
SHORTEST_ROUND = 0.02
BUDGET = 1.0  # seconds; rounds end once they have taken this long

RESULTS = defaultdict(dict)


@pytest.fixture
def race(benchmark, request):
    """Times one contender on one case, and returns its result.

    `function` takes no arguments, or is an `interpreters.Peer`. `setup` runs, untimed, before each call.
    `target` is the ratio of this contender's time to fastgd's that fastgd aims at. A test marked `slow` times
    one call, without a warm-up.
    """

    def measure(function, setup, clock):
        prepare = (lambda: setup() and None) if setup else None
        benchmark._timer = clock  # the public way to set it is a marker, which is read too early
        if benchmark.disabled or request.node.get_closest_marker("slow"):
            return benchmark.pedantic(function, setup=prepare)
        seconds = _time_once(function, setup)
        if seconds < SHORTEST_ROUND * 10:
            seconds = _time_once(function, setup)
        calls = 1 if setup else max(1, int(SHORTEST_ROUND / seconds))
        rounds = min(15, int(BUDGET / (seconds * calls)) + 1)
        return benchmark.pedantic(function, setup=prepare, rounds=rounds, iterations=calls)

    def measure_elsewhere(peer):
        elapsed = 0.0
        with peer.start() as (call, finish):

            def advance_clock():
                nonlocal elapsed
                elapsed += call()

            measure(advance_clock, None, lambda: elapsed)
            return finish()

    def run(group, contender, function, *, setup=None, target=None):
        benchmark.group = group
        benchmark.extra_info.update(contender=contender, target=target, isa=fastgd.build_info()["isa"])
        time.sleep(0 if benchmark.disabled else PAUSE)
        if isinstance(function, Peer):
            result = measure_elsewhere(function)
        else:
            result = measure(function, setup, time.perf_counter)
        if not benchmark.disabled:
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
