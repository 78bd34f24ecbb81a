"""Decoded blocks in a temporary file, for fits that take dozens of passes."""

import mmap
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterator

from fastgd.data.block import Block

ALIGNMENT = 64


def has_room_for(n_bytes: int) -> bool:
    return 4 * n_bytes < shutil.disk_usage(tempfile.gettempdir()).free


class BlockCopy:
    """Each block is mapped only while it is in use, so reading copies nothing and holds no memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[list[slice]] = []  # where the pickle of each is, and then each of its arrays

    def append(self, block: Block) -> None:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(block, 5, buffer_callback=buffers.append)
        parts, alignment = [], mmap.ALLOCATIONGRANULARITY
        for data in (memoryview(head), *(buffer.raw() for buffer in buffers)):
            start = self._file.seek(-(-self._file.tell() // alignment) * alignment)
            parts.append(slice(start, start + self._file.write(data)))
            alignment = ALIGNMENT
        self._file.write(b"\0")  # so that even an empty last array lies inside the file
        self._file.flush()
        self._blocks.append(parts)

    def __iter__(self) -> Iterator[Block]:
        for parts in self._blocks:
            start, stop = parts[0].start, parts[-1].stop
            view = memoryview(
                mmap.mmap(self._file.fileno(), stop - start, offset=start, access=mmap.ACCESS_READ)
            )
            head, *arrays = (view[part.start - start : part.stop - start] for part in parts)
            yield pickle.loads(head, buffers=arrays)
