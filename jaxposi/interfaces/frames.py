"""`adjust` on a data frame: the command, with its options as keywords."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxposi.interfaces.commands.adjust import adjust_table
from jaxposi.interfaces.commands.messages import report
from jaxposi.interfaces.options.parser import build_parser
from jaxposi.interfaces.tables.cells import is_text
from jaxposi.interfaces.tables.names import distinct_names
from jaxposi.interfaces.tables.numbers import is_missing
from jaxposi.interfaces.tables.table import Table
from jaxposi.interfaces.tables.writing import write_table
from jaxposi.model.priors import Prior

_PLURALS = {"covariates": "covariate"}


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def adjust_frame(table: Any, quiet: bool, options: dict[str, Any]) -> Any:
    is_path, is_polars = isinstance(table, str | os.PathLike), hasattr(table, "hstack")
    if not (is_path or is_polars or (hasattr(table, "iloc") and hasattr(table, "columns"))):
        raise ValueError(
            f"table must be a path, or a pandas or Polars data frame, not {type(table).__name__}"
        )
    arguments, results = _arguments(options), []
    arguments.file = (
        os.fspath(table)
        if is_path
        else Table.in_memory(table.to_arrow() if is_polars else _from_pandas(table))
    )

    def keep(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        results.append(pa.Table.from_batches(batches, schema))
        if arguments.output:
            write_table(arguments.output, schema, results[0].to_batches())

    summary = adjust_table(arguments, keep)
    if not quiet:
        report(*summary)
    (result,) = results
    first_new = result.column_names.index("selected")
    added = result.select(range(first_new, result.num_columns))
    if is_polars:
        import polars

        renamed = table.rename(dict(zip(table.columns, result.column_names, strict=False)))
        return renamed.hstack(polars.DataFrame(added))
    frame = _with_numbers(result.select(range(first_new))) if is_path else table.copy(deep=False)
    if not is_path:
        names = [
            old if str(old) == new else new for old, new in zip(frame, result.column_names, strict=False)
        ]
        if names != list(frame):
            frame.columns = names
    for name, column in zip(added.column_names, added.columns, strict=True):
        frame[name] = column.to_numpy()
    frame.attrs["summary"] = "\n".join(summary)
    return frame


def _arguments(options: dict[str, Any]) -> Namespace:
    """Through the command's own parser, so that the two take and refuse the same things."""
    prior = options.pop("prior") if isinstance(options.get("prior"), Prior) else None
    words = ["adjust", "-"]
    for name, value in options.items():
        option = f"--{_PLURALS.get(name, name).replace('_', '-')}"
        items = [str(item) for item in (value if np.ndim(value) else [value])]
        if value is None or value is False:
            continue
        if value is True or option == "--ci":
            words += [option, *items * (option == "--ci")]
        else:
            words += [
                f"{option}={item}" for item in (items if option == "--covariate" else [",".join(items)])
            ]
    arguments = build_parser(_Parser).parse_args(words)
    arguments.prior = prior or arguments.prior
    return arguments


def _from_pandas(frame: Any) -> pa.Table:
    def as_arrow(column: Any) -> pa.Array:
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # such as numbers beside "<.001"
            return pa.array([str(cell) for cell in column], mask=column.isna().to_numpy())

    columns = [as_arrow(frame.iloc[:, position]) for position in range(frame.shape[1])]
    return pa.table(columns, [str(name) for name in frame.columns])


def _with_numbers(cells: pa.Table) -> Any:
    """A file's cells as a pandas frame. A column of plain numbers is numeric, and one like `007` is not."""

    def typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not is_text(column) or pc.any(pc.match_substring_regex(column, r"^[-+]?0\d|^\d{16,}$")).as_py():
            return column
        for number_type in pa.int64(), pa.float64():
            try:
                return pc.if_else(is_missing(column), None, column).cast(number_type)
            except pa.ArrowInvalid:
                pass
        return column

    return pa.table(
        [typed(column) for column in cells.columns], distinct_names(cells.column_names)
    ).to_pandas()
