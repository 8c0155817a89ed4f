"""The estimate and its standard error, from whichever numbers the table offers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from jaxposi.interfaces.results.agreement import clearly_less, misfit
from jaxposi.interfaces.results.fields import Fields, Values
from jaxposi.interfaces.results.pvalues import z_from_log_p
from jaxposi.interfaces.tables.numbers import Floats


@dataclass(frozen=True)
class Recipe:
    """How the numbers of a row give b and se.

    Attributes:
        fields: The columns.
        df: The degrees of freedom that the user gave for all rows, if any.
        is_ratio: Whether the effect is a ratio, whose log is the estimate.
        se_is_of_ratio: Whether the standard error is on the ratio's scale too.
    """

    fields: Fields
    df: float | None
    is_ratio: bool
    se_is_of_ratio: bool = False

    def apply(self, values: Values) -> tuple[Floats, Floats]:
        source, to_scale = self.fields.source, np.log if self.is_ratio else np.asarray
        if source is None:
            return values["statistic"], np.ones_like(values["statistic"])
        if source in ("se", "variance"):
            se = values["se"] if source == "se" else np.sqrt(values["variance"])
            if "effect" not in values:
                return values["statistic"] * se, se
            return to_scale(values["effect"]), se / values["effect"] if self.se_is_of_ratio else se
        b = to_scale(values["effect"])
        if source == "lower":
            df = values.get("df", self.df or np.inf)
            half_width = np.where(df == np.inf, ndtri(0.975), stdtrit(df, 0.975))
            return b, (to_scale(values["upper"]) - to_scale(values["lower"])) / (2 * half_width)
        return b, abs(b / (values["statistic"] if source in ("z", "t") else z_from_log_p(values["log_p"])))

    def describe(self) -> list[str]:
        name, source = self.fields.name, self.fields.source
        effect, statistic = name.get("estimate", name.get("ratio")), name.get("z", name.get("t"))
        if source is None:
            return [
                f"The table has no effect sizes, so the estimate is {statistic} and its standard error 1."
            ]
        estimate = f"{statistic} times the standard error" if effect is None else effect
        se = {
            "se": f"{name.get('se')} / {effect}" if self.se_is_of_ratio else name.get("se"),
            "variance": f"the square root of {name.get('variance')}",
            "lower": f"from the 95% interval {name.get('lower')} to {name.get('upper')}",
        }.get(source, f"from the estimate and {name[source]}")
        if self.is_ratio:
            return [
                f"Estimate: the log of {estimate}. Standard error: {se}.",
                "The results are on the log scale.",
            ]
        return [f"Estimate: {estimate}. Standard error: {se}."]


def find_recipe(fields: Fields, sample: Values, df: float | None) -> Recipe:
    """Finds ratios that are not named so (as in broom), and standard errors of ratios (as in Stata)."""
    by_name, effect = Recipe(fields, df, "ratio" in fields.position), sample.get("effect")
    if effect is None or (effect <= 0).any():
        return by_name
    log, size = np.log(effect), _stated_size(sample)
    is_ratio = se_is_of_ratio = False
    if fields.source == "se" and size is not None:
        se = sample["se"]
        as_log, as_ratio = misfit(abs(log) / se, size), misfit(abs(log) * effect / se, size)
        is_ratio = clearly_less(min(as_log, as_ratio), misfit(effect / se, size))
        se_is_of_ratio = clearly_less(as_ratio, as_log)
    elif "lower" in sample and "upper" in sample:
        geometric, arithmetic = (
            np.sqrt(sample["lower"] * sample["upper"]),
            (sample["lower"] + sample["upper"]) / 2,
        )
        is_ratio = clearly_less(misfit(geometric, effect), misfit(arithmetic, effect))
    elif "statistic" in sample:
        is_ratio = bool((sample["statistic"] < 0).any() and not (sample["statistic"] * log < 0).any())
    return Recipe(fields, df, True, se_is_of_ratio) if is_ratio or by_name.is_ratio else by_name


def _stated_size(values: Values) -> Floats | None:
    """|z| as the table's own statistic, p-value or interval for a ratio gives it."""
    if "statistic" in values:
        return abs(values["statistic"])
    if "log_p" in values:
        return z_from_log_p(values["log_p"])
    if "lower" in values and "upper" in values:
        return abs(np.log(values["effect"])) * 2 * ndtri(0.975) / np.log(values["upper"] / values["lower"])
    return None
