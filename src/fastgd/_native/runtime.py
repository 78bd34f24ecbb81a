"""The instruction set and the number of threads, chosen once at import."""

import contextlib
import math
import operator
import os
from typing import Any

import threadpoolctl

from . import _fastgd


def build_info() -> dict[str, Any]:
    """The instruction set in use (``isa``), those that this machine has, and the default thread count."""
    return {
        "isa": _fastgd.get_isa(),
        "available_isas": _fastgd.available_isas(),
        "threads": _fastgd.get_threads(),
    }


def native_threads(n_threads: int | None) -> int:
    """A user's ``n_threads`` as the C core takes it, where 0 stands for the default."""
    if n_threads is None or n_threads == -1:
        return 0
    if operator.index(n_threads) < 1:
        raise ValueError(f"n_threads must be a positive integer, or None for every core; got {n_threads}")
    return min(int(n_threads), 2**16)


def _cores_under_quota(root: str = "") -> float:
    """The cores' worth of time that this process's cgroup and all above it allow, under version 2 or 1."""
    groups = ["/"]  # inside a container, its own group may be mounted as the top one
    with contextlib.suppress(OSError), open(f"{root}/proc/self/cgroup") as file:
        entries = [line.rstrip("\n").split(":", 2) for line in file]
        groups += [entry[2] for entry in entries if not entry[1] or "cpu" in entry[1].split(",")]
    cores = math.inf
    for group in groups:
        steps = group.rstrip("/").split("/")
        for folder in ("/".join(steps[:depth]) for depth in range(1, len(steps) + 1)):
            version_1 = [f"/cpu{folder}/cpu.cfs_{name}_us" for name in ("quota", "period")]
            for files in ([f"{folder}/cpu.max"], version_1):
                cores = min(cores, _quota([f"{root}/sys/fs/cgroup{name}" for name in files]))
    return cores


def _quota(files: list[str]) -> float:
    with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
        words = []
        for name in files:
            with open(name) as file:
                words += file.read().split()
        quota, period = map(int, words)
        if quota > 0:
            return quota / period
    return math.inf


def _default_threads() -> int:
    cores = os.process_cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return native_threads(int(requested))
    return max(1, int(min(cores, _cores_under_quota())))


class _PoolController(threadpoolctl.LibController):
    user_api = internal_api = "fastgd"
    filename_prefixes = ("_fastgd",)
    check_symbols = ("fastgd_get_num_threads",)

    def get_num_threads(self) -> int:
        return _fastgd.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _fastgd.set_threads(num_threads)

    def get_version(self) -> None:
        return None


_fastgd.set_isa(os.environ.get("FASTGD_ISA", "").lower() or _fastgd.available_isas()[-1])
_fastgd.set_threads(_default_threads())
threadpoolctl.register(_PoolController)
