"""The numbers of a table, kept from the first pass so that the passes between need not parse it again."""

import pickle
import tempfile
from collections.abc import Iterator

from jaxposi.interfaces.inputs.source import Batch

_IN_MEMORY = 2**25


class Spool(tempfile.SpooledTemporaryFile):
    """Batches without their cells. Those of a large table go to a temporary file that has no name."""

    def __init__(self) -> None:
        super().__init__(_IN_MEMORY)
        self._batches = self.rows = 0

    def add(self, batch: Batch) -> None:
        try:
            pickle.dump(batch._replace(cells=None, estimates=batch.estimates._replace(log_p=None)), self, 5)
        except OSError as error:
            raise ValueError(
                f"cannot keep the estimates in {tempfile.gettempdir()}: {error}; set TMPDIR"
            ) from error
        self._batches, self.rows = self._batches + 1, self.rows + len(batch.cells)

    def batches(self) -> Iterator[Batch]:
        self.seek(0)
        return (pickle.load(self) for _ in range(self._batches))
