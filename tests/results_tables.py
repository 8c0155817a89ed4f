"""Made-up results, and the columns in which tools print them."""

import numpy as np
from scipy import stats

from jaxposi.interfaces.options.parser import build_parser
from jaxposi.interfaces.options.results_table import open_results


def read_table(folder, text, *options):
    """The estimates, and the reading in words."""
    (folder / "table").write_text(text, "utf-8")
    with open_results(build_parser().parse_args(["adjust", str(folder / "table"), *options])) as source:
        (batch,) = source.scan("")
        return batch.estimates, " ".join(source.reader.describe())


def p_of(z, df=np.inf):
    return 2 * stats.t.sf(abs(z), df)


def z_of(p):
    return stats.norm.isf(np.asarray(p) / 2)


def as_csv(columns, digits="{:.6g}"):
    """`digits` formats the floats, but p-values keep six digits."""

    def cells(name, values):
        form = "{:.6g}" if name.lower().startswith(("p", "sig")) else digits
        return [form.format(value) if isinstance(value, float) else str(value) for value in values]

    values = np.broadcast_arrays(*map(np.asarray, columns.values()))
    rows = zip(*map(cells, columns, values), strict=True)
    return "\n".join(map(",".join, [columns, *rows]))


class Results:
    """Estimates, of which a share have an effect. `least` keeps only the rows with such a |z|."""

    def __init__(self, rows=200, seed=0, share=0.3, least=0.0):
        self.random = random = np.random.default_rng(seed)
        z = random.normal(size=400 * rows if least else rows)
        z += (random.random(len(z)) < share) * random.normal(0, 3, len(z))
        self.z = z[abs(z) >= least][:rows]
        self.se = random.uniform(0.08, 0.3, rows)
        self.b, self.p = self.z * self.se, p_of(self.z)
        self.ratio = np.exp(self.b)
        self.lower, self.upper = self.b - 1.959964 * self.se, self.b + 1.959964 * self.se
        self.naive_se = self.se * random.uniform(0.6, 1.1, rows)
        self.count = random.integers(40, 2000, rows)
        self.standardised = self.b * random.uniform(0.05, 4, rows)
        self.joint = self.z**2 + random.noncentral_chisquare(3, 2, rows)

    def interval(self, lower="conf.low", upper="conf.high", scale=np.asarray):
        return {lower: scale(self.lower), upper: scale(self.upper)}


# In each, the right reading is b and se.
LAYOUTS = {
    "ratio called estimate": lambda r: {"estimate": r.ratio, "std.error": r.se, "statistic": r.z, "p": r.p},
    "ratio with se and p": lambda r: {"estimate": r.ratio, "std.error": r.se, "p.value": r.p},
    "ratio with an interval": lambda r: {"Effect": r.ratio, **r.interval("LCI_Effect", "UCI_Effect", np.exp)},
    "ratio with an interval and p": lambda r: {"Effect": r.ratio, **r.interval(scale=np.exp), "Pval": r.p},
    "ratio with a statistic": lambda r: {"estimate": r.ratio, "statistic": r.z, "p.value": r.p},
    "ratio with only p": lambda r: {"estimate": r.ratio, "p.value": r.p},
    "unknown ratio": lambda r: {"n": r.count, "SHR": r.ratio, "Std. err.": r.se * r.ratio, "z": r.z},
    "unknown ratio with an interval": lambda r: {"aPR": r.ratio, **r.interval(scale=np.exp), "n": r.count},
    "se of the ratio": lambda r: {"Haz. ratio": r.ratio, "Std. err.": r.se * r.ratio, "P>|z|": r.p},
    "log called OR": lambda r: {"OR": r.b, "SE": r.se, "P": r.p},
    "log with the ratio's interval": lambda r: {"beta": r.b, **r.interval("L95", "U95", np.exp)},
    "both scales": lambda r: (
        {"coef": r.b, "exp(coef)": r.ratio, "se(coef)": r.se, "z": r.z}
        | r.interval("lower .95", "upper .95", np.exp)
    ),
    "count and χ²": lambda r: {"T": r.count, "OR": r.ratio, "CHISQ": r.z**2, "P": r.p},
    "count": lambda r: {"T": r.count, "OR": r.ratio, "P": r.p},
    "rank sum": lambda r: {"estimate": r.b, "statistic": r.count, "p.value": r.p, **r.interval()},
    "χ² called statistic": lambda r: {"estimate": r.b, "statistic": r.z**2, "p.value": r.p},
    "absolute t": lambda r: {"estimate": r.b, "t": abs(r.z), "p.value": r.p},
    "t that is a time": lambda r: {"estimate": r.b, "se": r.se, "t": r.count},
    "robust se": lambda r: {"estimate": r.b, "std.error": r.naive_se, "robust.se": r.se, "statistic": r.z},
    "robust statistic": lambda r: {"estimate": r.b, "se": r.naive_se, "statistic": r.z, "p.value": r.p},
    "robust interval": lambda r: {
        "estimate": r.ratio,
        "se": r.naive_se,
        "p": r.p,
        **r.interval(scale=np.exp),
    },
    "standardised": lambda r: {"B": r.b, "Std. Error": r.se, "Beta": r.standardised, "t": r.z, "Sig.": r.p},
    "standardised, no test": lambda r: {"B": r.b, "Std. Error": r.se, "Beta": r.standardised},
    "standardised, unknown name": lambda r: {"raw": r.b, "SE": r.se, "beta": r.standardised, "p": r.p},
    "df of a χ²": lambda r: {"B": r.b, "S.E.": r.se, "Wald": r.z**2, "df": 1, "Sig.": r.p, "Exp(B)": r.ratio},
    "df of 1, no p": lambda r: {"DF": 1, "Estimate": r.b, "StdErr": r.se},
    "df that p denies": lambda r: {"df": 3, "estimate": r.b, "se": r.se, "p": r.p},
    "joint estimates": lambda r: (
        {"b": r.standardised, "se": r.naive_se, "p": p_of(r.standardised / r.naive_se)}
        | {"bJ": r.b, "bJ_se": r.se, "pJ": r.p}
    ),
    "joint test": lambda r: {"logFC": r.b, "lfcSE": r.se, "stat": r.joint, "p": stats.chi2.sf(r.joint, 4)},
    "one-sided p": lambda r: {"beta": r.b, "se": r.se, "p": stats.norm.sf(r.z)},
    "one-sided p of |z|": lambda r: {"beta": r.b, "se": r.se, "p": r.p / 2},
    "Bonferroni's p": lambda r: {"beta": r.b, "se": r.se, "z": r.z, "p": np.minimum(r.p * 50, 1)},
    "Šidák's p": lambda r: {"estimate": r.b, "SE": r.se, "z": r.z, "p": -np.expm1(3 * np.log1p(-r.p))},
    "capped p": lambda r: {"beta": r.b, "se": r.se, "p": np.maximum(r.p, 1e-4)},
    "flag called sig": lambda r: {"beta": r.b, "se": r.se, "sig": (r.p < 0.05).astype(int)},
    "90% interval": lambda r: {
        "b": r.b,
        "se": r.se,
        "lower": r.b - 1.645 * r.se,
        "upper": r.b + 1.645 * r.se,
    },
}
