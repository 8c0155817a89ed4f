"""Results as pandas data frames."""

from typing import Any

import numpy as np


def data_frame(*, index: Any = None, **columns: Any) -> Any:
    """A row for each entry of the broadcast columns, under `index` if that fits, and else by position."""
    import pandas

    arrays = np.broadcast_arrays(*map(np.asarray, columns.values()))
    shape = arrays[0].shape
    if index is None or shape != (len(index),):
        index = pandas.MultiIndex.from_product(map(range, shape)) if len(shape) > 1 else None
    return pandas.DataFrame({name: array.ravel() for name, array in zip(columns, arrays, strict=True)}, index)
