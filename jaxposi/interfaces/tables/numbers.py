"""Reading numbers out of cells without changing the cells."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jaxposi.arrays import Floats
from jaxposi.interfaces.tables.cells import is_text

_MISSING = pa.array(["", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "NULL", "null", "None", ".", "-"])
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SCIENTIFIC = r"^(?P<mantissa>[\d.]+)[eE](?P<exponent>-\d+)$"
_DIGITS = r"(?i)^[-+]?\d*\.?(?P<decimals>\d*)(?:e\+?(?P<exponent>-?\d+))?$"
_BOUND = r"^\s*[pP]?\s*(?P<sign>[<≤⩽＜>≥⩾＞])=?(?P<number>.*)$"
_ACCOUNTING = r"^(\([\d.,]*\d\)|[\d.,]*\d-)$"


def numbers(column: pa.Array | pa.ChunkedArray, name: str, decimal_mark: str | None = None) -> Floats:
    """The cells as float64, and NaN where a cell is not a number.

    Without a `decimal_mark`, the column's own cells decide between point and comma.
    Raises `ValueError` for a cell that could be either of two numbers.
    """
    column = _plain(column)
    if not is_text(column):
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return np.full(len(column), np.nan)
        return _floats(column)
    if decimal_mark != ",":  # the quickest way that works; a cast is slow to fail on many cells
        with suppress(pa.ArrowInvalid):
            _floats(column[:1000])
            return _floats(column)
        with suppress(pa.ArrowInvalid):
            return _floats(pc.if_else(pc.is_in(column, _MISSING), None, column))
    return _floats(_standard_spelling(column, name, decimal_mark))


def is_missing(text: pa.Array) -> pa.Array:
    return pc.is_in(text.fill_null(""), _MISSING)


def logarithms(column: pa.Array, name: str, decimal_mark: str | None = None) -> Floats:
    """The natural logarithms of the cells, also of those like `1e-400` that float64 cannot hold."""
    values = numbers(column, name, decimal_mark)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = np.log(values)
    tiny = np.flatnonzero((values >= 0) & (values < 1e-300))
    if tiny.size and is_text(column := _plain(column)):
        parts = pc.extract_regex(_standard_spelling(column.take(tiny), name, decimal_mark), _SCIENTIFIC)
        mantissa, exponent = map(_floats, parts.flatten())
        with np.errstate(divide="ignore"):
            exact = np.log(mantissa) + exponent * np.log(10)
        result[tiny] = np.where(np.isnan(exact), result[tiny], exact)
    return result


def half_digit(column: pa.Array, decimal_mark: str | None) -> Floats:
    """Half a unit in each number's last printed digit, which is as far as rounding can have moved it."""
    column = _plain(column)
    text = _standard_spelling(column, "", decimal_mark) if is_text(column) else column.cast(pa.string())
    decimals, exponent = pc.extract_regex(text, _DIGITS).flatten()
    exponent = pc.if_else(pc.equal(exponent, ""), "0", exponent)
    return 0.5 * 10 ** (_floats(exponent) - _floats(pc.binary_length(decimals)))


def split_bounds(column: pa.Array) -> tuple[NDArray[np.int8], pa.Array]:
    """Splits cells like `<.001` into a side (-1 for below, 1 for above, 0 if no bound) and a number."""
    sign, number = pc.extract_regex(_plain(column).cast(pa.string()), _BOUND).flatten()
    below, above = (_matches(sign, signs).to_numpy(zero_copy_only=False) for signs in ("[<≤⩽＜]", "[>≥⩾＞]"))
    return above.astype(np.int8) - below, number


def find_decimal_mark(columns: list[pa.Array]) -> str | None:
    """The point or the comma, if cells like `0.25` or `0,25` show it. Cells like `1,234` do not."""
    counts = {".": 0, ",": 0}
    for column in filter(is_text, map(_plain, columns)):
        telling = column.filter(pc.invert(_matches(column, r"^\s*[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*$")))
        for mark in counts:
            counts[mark] += _matches(
                telling, rf"^\s*[-+−]?[\d.,\s]*[{mark}]\d+([eE][-+]?\d+)?\s*$"
            ).true_count
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with Parquet's rarer types for numbers and text turned into strings."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    rare = (pa.types.is_dictionary, pa.types.is_decimal, pa.types.is_string_view)
    return column.cast(pa.string()) if any(test(column.type) for test in rare) else column


def _floats(column: pa.Array) -> Floats:
    return np.array(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern).fill_null(False)


def _refuse(text: pa.Array, found: pa.Array, name: str, reason: str) -> None:
    if found.true_count:
        raise ValueError(f"column {name!r} holds {text.filter(found)[0].as_py()!r}, {reason}")


def _standard_spelling(text: pa.Array, name: str, decimal_mark: str | None) -> pa.Array:
    """Each number with ASCII digits, a decimal point and no grouping. Other cells become null."""
    if pc.string_is_ascii(text).false_count:
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–‐]", "-")
    text = pc.utf8_trim_whitespace(text)
    valid = _matches(text, _NUMBER)
    if decimal_mark != "," and not _matches(text.filter(pc.invert(valid)), r"\d").true_count:
        return pc.if_else(valid, text, None)

    _refuse(text, _matches(text, _ACCOUNTING), name, "whose sign is unclear; write it as 1.5 or -1.5")
    mark = decimal_mark or find_decimal_mark([text])
    if mark is None:
        ambiguous = _matches(text, r"^[-+]?[1-9]\d{0,2},\d{3}$")
        _refuse(text, ambiguous, name, "in which the comma may mark decimals or thousands; use a point")
    mark, other = (",", ".") if mark == "," else (".", ",")
    grouped = _matches(text, rf"^[-+]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{mark}]\d*)?$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{other} ']", ""), text)
    text = pc.replace_substring(text, ",", ".")
    return pc.if_else(_matches(text, _NUMBER), text, None)
