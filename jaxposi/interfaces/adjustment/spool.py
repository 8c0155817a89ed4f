"""Numbers that one pass over a table keeps for a later one."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.results_table import Batch

_BYTES_IN_MEMORY = 2**25


class _File(tempfile.SpooledTemporaryFile):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise ValueError(
                f"cannot keep the estimates in {tempfile.gettempdir()}: {error}; set TMPDIR"
            ) from error


class Spool:
    """The batches without their cells, and each row's lfsr. A large table's go to files that have no name."""

    def __init__(self) -> None:
        self._batches, self._lfsr = _File(_BYTES_IN_MEMORY), _File(_BYTES_IN_MEMORY)
        self._count = self.rows = 0

    def add(self, batch: Batch) -> None:
        numbers = batch._replace(cells=None, estimates=batch.estimates._replace(log_p=None))
        pickle.dump(numbers, self._batches, pickle.HIGHEST_PROTOCOL)
        self._count, self.rows = self._count + 1, self.rows + batch.size

    def batches(self) -> Iterator[Batch]:
        self._batches.seek(0)
        return (pickle.load(self._batches) for _ in range(self._count))

    def add_lfsr(self, lfsr: Floats) -> None:
        self._lfsr.write(lfsr.tobytes())

    def lfsr(self, batch: Batch) -> Floats:
        """By position, since passes that read other columns may cut their batches elsewhere."""
        width = np.dtype(float).itemsize
        self._lfsr.seek(batch.start * width)
        return np.frombuffer(self._lfsr.read(batch.size * width))

    def close(self) -> None:
        self._batches.close()
        self._lfsr.close()
