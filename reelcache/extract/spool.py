"""Keeps the many rows of one item out of memory."""

import tempfile

import numpy as np

_SPOOL_MEMORY_BYTES = 8 << 20


class Spool:
    """Rows that move to a temporary file once they are many. They are written in order, then read by slices."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)  # noqa: SIM115 (it closes with the item)
        self._row = np.empty(0)

    def append(self, rows: np.ndarray) -> None:
        self._row = rows[:1].copy()
        self._file.write(rows.tobytes())

    def __getitem__(self, rows: slice) -> np.ndarray:
        self._file.seek(rows.start * self._row.nbytes)
        content = self._file.read((rows.stop - rows.start) * self._row.nbytes)
        return np.frombuffer(content, self._row.dtype).reshape(-1, *self._row.shape[1:])

    def __del__(self) -> None:
        self._file.close()
