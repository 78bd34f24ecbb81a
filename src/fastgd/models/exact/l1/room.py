"""The memory for working sets and their matrices, which the folds of a path share."""

import math
import threading
from collections.abc import Callable

from fastgd.models.problem.design import Design

LEAST_BYTES = 32 << 20
MATRICES = 4  # of a Gram matrix's size, while it is summed or factored


class Room:
    """As many bytes as the data have. A fold waits for its part, since doing without changes bits."""

    def __init__(self, design: Design, raise_if_cancelled: Callable[[], None] = lambda: None) -> None:
        self.size = max(_bytes_of(design), LEAST_BYTES)
        self._raise_if_cancelled, self._changed = raise_if_cancelled, threading.Condition()
        self._held: dict[int, float] = {}

    def take(self, size: float) -> None:
        """In place of what this thread held. Alone, it may take any size."""
        self.leave()
        with self._changed:
            while self._held and sum(self._held.values()) + size > self.size:
                self._changed.wait(0.1)
                self._raise_if_cancelled()
            self._held[threading.get_ident()] = size

    def leave(self) -> None:
        with self._changed:
            self._held.pop(threading.get_ident(), None)
            self._changed.notify_all()


def _bytes_of(design: Design) -> float:
    if not design.in_memory:
        return math.inf  # such folds share each read, so none may wait
    block = design.block
    parts = list(block.dense) if isinstance(block.dense, tuple) else [block.dense]
    if block.sparse is not None:
        parts += [block.sparse.data, block.sparse.indices, block.sparse.indptr]
    return sum(part.nbytes for part in parts if part is not None)
