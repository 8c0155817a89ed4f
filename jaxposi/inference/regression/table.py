"""A table of coefficients for a terminal, a notebook or a data frame."""

import dataclasses
import html
from typing import Any

import numpy as np

from jaxposi.inference.frames import data_frame
from jaxposi.inference.text_table import number, text_table

# Each heading, with its column or the prefix of its interval's columns.
_SHOWN = {
    "adjusted mean": "post_mean",
    "sd": "post_sd",
    "adjusted interval": "post",
    "least squares": "estimate",
    "naive interval": "naive",
    "PoSI interval": "posi",
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CoefficientTable:
    """A row for each selected column. `table["post_mean"]` gives one of its `columns`."""

    title: str
    names: tuple[str, ...]
    columns: dict[str, np.ndarray]
    notes: tuple[str, ...]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    def to_frame(self) -> Any:
        """The table as a pandas data frame, indexed by name."""
        return data_frame(**self.columns).set_axis(list(self.names)).rename_axis("term")

    def _shown(self) -> dict[str, list[str]]:
        """The cells under each heading. An interval's ends share a cell."""
        shown = {"term": [name if name.isprintable() else repr(name) for name in self.names]}
        for heading, source in _SHOWN.items():
            if source in self.columns:
                shown[heading] = [number(value) for value in self[source]]
            elif f"{source}_lower" in self.columns:
                ends = zip(self[f"{source}_lower"], self[f"{source}_upper"], strict=True)
                shown[heading] = [f"[{number(lower)}, {number(upper)}]" for lower, upper in ends]
        return shown if self.names else {}

    def __repr__(self) -> str:
        return "\n\n".join(
            filter(None, [self.title, text_table(self._shown(), left=1), "\n".join(self.notes)])
        )

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        shown = self._shown()
        lines = [tagged("th", shown), *(tagged("td", row) for row in zip(*shown.values(), strict=True))]
        rows = "".join(f"<tr>{line}</tr>" for line in lines)
        # These classes keep a notebook from reading dollar signs in names as mathematics.
        body = f"{tagged('p', [self.title])}<table>{rows}</table>{tagged('p', self.notes)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
