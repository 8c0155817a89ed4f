"""Finding a column that plainly holds each row's p threshold."""

import re

from jaxposi.interfaces.tables.names import plain_name
from jaxposi.interfaces.tables.numbers import numbers
from jaxposi.interfaces.tables.table import Table

_NAME = r"(p|pval|pvalue|sig|significance)(thr|thresh|threshold|cut|cutoff)|(threshold|cutoff)(p|pval|pvalue)"
_LAXEST = 0.2


def find_p_thresholds(table: Table) -> int | None:
    """The position of the one column that is named so, if every row has a small positive number in it."""
    found = [i for i, name in enumerate(table.columns) if re.fullmatch(_NAME, plain_name(name))]
    if len(found) != 1:
        return None
    name = table.columns[found[0]]
    columns = (numbers(batch.column(0), name) for batch in table.batches(found))
    return found[0] if all(((values > 0) & (values <= _LAXEST)).all() for values in columns) else None
