"""Some rows of a table, and the readings that its columns allow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from jaxposi.interfaces.inputs.agreement import is_joint_test
from jaxposi.interfaces.inputs.columns import Column, Fields, find_candidates
from jaxposi.interfaces.inputs.dialects import NAMES
from jaxposi.interfaces.inputs.readings import FORMS, Effect, Source, offsets
from jaxposi.interfaces.tables.numbers import find_decimal_mark

_ROWS = 1000
_UNKNOWN_COLUMNS = 60
_UNKNOWN_TIER = 99


class Sample:
    """The candidate columns, and their numbers in rows that are spread over the range of the first.

    Attributes:
        names: The names of all the columns.
        fields: The candidates, likeliest first.
        values: Their numbers.
        joint_tests: The statistics and p-values that test several parameters at once.
    """

    def __init__(self, rows: pa.RecordBatch, named: Mapping[str, str]) -> None:
        self.names = [name.strip() for name in rows.schema.names]
        columns = find_candidates(rows, named)
        fields = Fields(columns, find_decimal_mark([rows.column(c.position)[:2000] for c in columns]))
        columns = [c for c in columns if c.role != "p" or _is_p(rows.column(c.position), c, fields, named)]
        self.fields = Fields(columns, fields.decimal_mark)
        if columns and len(rows) > _ROWS:
            order = np.argsort(abs(fields.read(rows.column(columns[0].position), columns[0])))
            rows = rows.take(order[np.linspace(0, len(order) - 1, _ROWS).astype(int)])
        self._rows = rows
        self.values = self.fields.values(dict(enumerate(rows.columns)))
        self.joint_tests = [
            column
            for statistic in self.columns("statistic", "chi_square")
            for p in self.columns("p", "log10p")
            if is_joint_test(self.values[statistic.position], self.values[p.position])
            for column in (statistic, p)
        ]

    def columns(self, *roles: str) -> list[Column]:
        return [column for column in self.fields.columns if column.role in roles]

    def is_signed(self, column: Column) -> bool:
        return bool((self.values[column.position] < 0).any())

    def effects(self) -> list[Effect]:
        """The columns that are named like estimates, each first on the scale that its name suggests."""
        return list(self._on_each_scale(self.columns("estimate", "ratio")))

    def unknown_effects(self) -> list[Effect]:
        """The columns of numbers whose names mean nothing."""
        known, found = {column.position for column in self.fields.columns}, []
        for position in [i for i in range(len(self.names)) if i not in known][:_UNKNOWN_COLUMNS]:
            column = Column(position, self.names[position], "estimate", _UNKNOWN_TIER)
            with suppress(ValueError):  # an unclear spelling, in a column that no one asked for
                values = self.fields.read(self._rows.column(position), column)
                if len(np.unique(values[np.isfinite(values)])) > 2:
                    self.values[position] = values
                    found.append(column)
        return list(self._on_each_scale(found))

    def sources(self, effect: Effect | None) -> list[Source]:
        """Whatever might give this estimate its standard error, best first."""
        is_ratio = bool(effect and effect.is_ratio)
        sources = [Source(c.role, (c,)) for c in self.columns("se", "variance", "statistic", "chi_square")]
        sources += [Source(c.role, (c,), of_ratio=True) for c in self.columns("se", "variance") if is_ratio]
        sources += [Source("chi_square", (c,)) for c in self.columns("statistic") if not self.is_signed(c)]
        sources += [Source("p", (c,)) for c in self.columns("p", "log10p")]
        for ends in zip(self.columns("lower"), self.columns("upper"), strict=False):
            intervals = [Source("interval", ends, of_ratio) for of_ratio in (is_ratio, not is_ratio)]
            # An interval is on the scale on which it holds the estimates.
            holding = [
                s for s in intervals if effect and np.mean(offsets(effect, s, self.values) <= 0.5) >= 0.9
            ]
            sources += holding or intervals[: ends[0].is_named]
        sources = [s for s in sources if s.column.is_named or s.column not in self.joint_tests]
        return sorted(sources, key=lambda source: FORMS.index(source.form))

    def _on_each_scale(self, columns: Sequence[Column]) -> Iterator[Effect]:
        """Negative numbers show that a column holds no ratios, whatever its name."""
        for column in columns:
            is_ratio = column.role == "ratio"
            yield Effect(column, is_ratio)
            if not (is_ratio and column.is_named) and is_ratio == self.is_signed(column):
                yield Effect(column, not is_ratio)


def _is_p(cells: pa.Array, column: Column, fields: Fields, named: Mapping[str, str]) -> bool:
    """Numbers above 1 are an error, unless the name is a loose one or the user has named the errors."""
    is_loose = column.tier == len(NAMES["p"]) - 1
    try:
        log_p = fields.read(cells, column)
    except ValueError:
        if is_loose or ("se" in named and not column.is_named):
            return False
        raise
    return not (is_loose and np.isin(log_p, (0, -np.inf)).all())  # a flag of 0 or 1
