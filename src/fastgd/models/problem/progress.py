"""The progress bar."""

import sys
import time
from types import TracebackType
from typing import Any

lazy from tqdm.auto import tqdm

PATIENCE = 2.0  # seconds before verbose="auto" shows anything


class Progress:
    """Counts passes or epochs, with the loss and the rows per second."""

    def __init__(self, verbose: bool | int | str, n_rows: int, unit: str, total: int | None) -> None:
        if isinstance(verbose, str) and verbose != "auto":
            raise ValueError(f"verbose must be True, False or 'auto'; got {verbose!r}.")
        self._verbose, self._n_rows, self._unit, self._total = verbose, n_rows, unit, total
        self._started = time.perf_counter()
        self._count = 0
        self._bar: Any = None

    def advance(self, loss: float) -> None:
        self._count += 1
        elapsed = time.perf_counter() - self._started
        wanted = elapsed > PATIENCE and _is_watched() if self._verbose == "auto" else self._verbose
        if not wanted:
            return
        if self._bar is None:
            self._bar = tqdm(desc=self._unit, unit=self._unit, total=self._total, initial=self._count - 1)
        self._bar.set_postfix_str(
            f"loss={loss:.6g}, {self._count * self._n_rows / elapsed:.3g} rows/s", False
        )
        self._bar.update()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    """Whether this is a terminal or a notebook, and not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
