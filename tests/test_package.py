"""What importing fastgd loads and reads, and what the installed package holds."""

import doctest
import importlib
import importlib.metadata
import importlib.resources
import os
import pkgutil
import re

import pytest
import threadpoolctl

import fastgd
from fastgd._native import _fastgd

HEAVY = {
    "scipy",
    "sklearn",
    "narwhals",
    "formulaic",
    "ml_dtypes",
    "tqdm",
    "pandas",
    "pyarrow",
    "dask",
    "matplotlib",
    "torch",
}
MODULES = [module.name for module in pkgutil.walk_packages(fastgd.__path__, "fastgd.")]


@pytest.fixture
def packages_loaded_by(run_python):
    def loaded(code):
        return set(run_python(f"import sys, numpy as np, fastgd; {code}; print(*sys.modules)").split())

    return loaded


def test_import_and_optimizers_load_nothing_heavy(packages_loaded_by):
    code = "fastgd.Adam(np.ones(3)).step(np.ones(3)); fastgd.schedules; fastgd.build_info(); dir(fastgd)"
    assert not HEAVY & packages_loaded_by(code)


def test_a_fit_loads_no_extra(packages_loaded_by):
    by_scikit_learn = packages_loaded_by("import sklearn.base")
    by_fit = packages_loaded_by("fastgd.LinearRegression().fit(np.eye(3)[:, :1], np.ones(3))")
    assert not {"formulaic", "pandas", "pyarrow", "dask", "matplotlib", "torch"} & (by_fit - by_scikit_learn)


def test_public_names():
    for name in fastgd.__all__:
        assert getattr(fastgd, name).__name__ == name
    assert set(fastgd.__all__) <= set(dir(fastgd))
    with pytest.raises(AttributeError, match="Adamm"):
        fastgd.Adamm  # noqa: B018


def test_version():
    if not importlib.metadata.packages_distributions().get("fastgd"):
        pytest.skip("fastgd is on the path but not installed")
    assert re.match(r"\d+\.\d+", fastgd.__version__)


def test_types_are_shipped():
    package = importlib.resources.files("fastgd")
    assert (package / "py.typed").is_file()
    assert (package / "_native" / "_fastgd.pyi").is_file()


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    if name == "fastgd.torch":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(importlib.import_module(name), optionflags=flags).failed == 0


def test_the_fastest_instruction_set_is_the_default(run_python):
    code = "import fastgd; info = fastgd.build_info(); print(info['isa'], *info['available_isas'])"
    chosen, *available = run_python(code, FASTGD_ISA="").split()
    assert available[0] == "baseline"
    assert chosen == max(available, key=["baseline", "neon", "avx2", "avx512"].index)


@pytest.mark.parametrize("name", _fastgd.available_isas())
def test_an_instruction_set_can_be_forced(run_python, name):
    assert run_python("import fastgd; print(fastgd.build_info()['isa'])", FASTGD_ISA=name).strip() == name


def test_an_instruction_set_that_cannot_run_is_refused(run_python):
    absent = "avx2" if "neon" in _fastgd.available_isas() else "neon"
    with pytest.raises(AssertionError, match=f"FASTGD_ISA is '{absent}'.*baseline"):
        run_python("import fastgd", FASTGD_ISA=absent)


@pytest.fixture
def default_threads(run_python):
    def threads(setting, first="pass"):
        code = f"import os; {first}; import fastgd; print(fastgd.build_info()['threads'])"
        return int(run_python(code, OMP_NUM_THREADS=setting))

    return threads


@pytest.mark.parametrize(("setting", "expected"), [("1", 1), ("5", 5), ("3,2", 3)])
def test_omp_num_threads_sets_the_default(default_threads, setting, expected):
    assert default_threads(setting) == expected


@pytest.mark.parametrize("setting", ["", "0", "many"])
def test_unusable_omp_num_threads_is_ignored(default_threads, setting):
    assert 1 <= default_threads(setting) <= os.cpu_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_affinity_limits_the_default(default_threads):
    assert default_threads("", first="os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])") == 1


def test_threadpoolctl_sees_and_limits_the_pool():
    before = fastgd.build_info()["threads"]
    (pool,) = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "fastgd")
    assert pool["num_threads"] == before
    with threadpoolctl.threadpool_limits(before + 1, user_api="fastgd"):
        assert fastgd.build_info()["threads"] == before + 1
        with threadpoolctl.threadpool_limits(1):
            assert fastgd.build_info()["threads"] == 1
    assert fastgd.build_info()["threads"] == before
