"""Every example runs, in an empty folder, and reports what it should."""

import re
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def numbers(pattern, output):
    return np.array(re.findall(pattern, output), float)


def check_flights(output):
    adam, reference, exact = numbers(r"held-out loss ([\d.]+)", output)
    assert adam == pytest.approx(exact, rel=2e-3) and reference == pytest.approx(exact, rel=1e-2)
    assert all(text in output for text in ("rows per second", "instruction set", "carrier[AA]", "AIC"))


def check_batch_sizes(output):
    fits = np.array([row.split() for row in re.findall(r"\[(.*)\]", output)], float)
    assert fits.shape == (4, 5) and np.abs(fits - fits[-1]).max() < 0.1


def check_digits_network(output):
    assert numbers(r"accuracy ([\d.]+)", output)[-1] > 0.95


def check_narrow_valley(output):
    plain, *accelerated = numbers(r"loss (\S+)", output)
    assert max(accelerated) < plain / 10


def check_delays(output):
    assert numbers(r"dep_delay +([\d.]+)", output)[0] == pytest.approx(1, abs=0.05)
    assert all(text in output for text in ("Within R2", "9,430 flights", "origin:C(month)"))


CHECKS = {
    "delays": check_delays,
    "flights": check_flights,
    "batch_sizes": check_batch_sizes,
    "digits_network": check_digits_network,
    "narrow_valley": check_narrow_valley,
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, run_python, tmp_path):
    output = run_python(
        f"""
        import os, runpy, warnings
        import fastgd
        os.chdir({str(tmp_path)!r})
        warnings.simplefilter("error", UserWarning)
        runpy.run_path({str(path)!r}, run_name="__main__")
        """,
        MPLBACKEND="Agg",
    )
    assert output
    for picture in re.findall(r"Writes (\w+\.png)", path.read_text()):
        assert (tmp_path / picture).stat().st_size
    if path.stem in CHECKS:
        CHECKS[path.stem](output)
