import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from fastgd._native import _fastgd

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run the tests that need gigabytes of memory")
    parser.addoption("--seeds", metavar="FIRST:END", help="the random problems to fit, in place of a few")


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")


@pytest.fixture(scope="session")
def reference_data():
    if "FASTGD_REFERENCE_DATA" not in os.environ:
        pytest.skip(
            "needs published answers, which are not distributed with fastgd: put NIST's StRD files "
            "(www.itl.nist.gov/div898/strd) in nist/linear and nist/nonlinear of a folder, and set "
            "FASTGD_REFERENCE_DATA to it; see 'Published answers' in docs/installing.md"
        )
    return Path(os.environ["FASTGD_REFERENCE_DATA"])


@pytest.fixture(params=_fastgd.available_isas())
def isa(request):
    """Runs a test once on each instruction set that the machine has."""
    before = _fastgd.get_isa()
    _fastgd.set_isa(request.param)
    yield request.param
    _fastgd.set_isa(before)


@pytest.fixture
def run_python():
    """Runs code in a new interpreter, with extra environment variables, and returns what it printed."""

    def run(code, **env):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
