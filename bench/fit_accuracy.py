"""The default fit on simulated tables with a known truth: its errors, its coverage and its lists.

python -m bench fit_accuracy [scenarios] [lists] [coverage] [hits] [means] [--seed FIRST]

`scenarios` runs `jaxposi adjust` on each kind of table, and `lists` counts the errors in lists of genes.
`coverage` is that of the 95% intervals of the rows with p < 0.05, and `hits` the same where a table
holds only those rows. `means` is that of the interval for the mean of a meta-analysis.
"""

import argparse

import numpy as np

import jaxposi as jp
from bench.replication import adjust
from bench.truth import scenarios
from bench.truth.conjugate import Conjugate, errors_in_lists

# The scenario, its settings, the number of tables, and the options.
CASES = [
    ("plain", {}, 50, ""),
    ("rates", {}, 100, ""),
    ("rates", {"n": 20}, 300, ""),
    ("lifts", {}, 50, ""),
    ("genes", {}, 20, ""),
    ("teams", {}, 30, "--covariate team --covariate novelty"),
    ("best_variant", {}, 50, ""),
    ("best_arm", {}, 50, ""),
    ("fold_change_cut", {}, 50, ""),
    ("published", {}, 100, ""),
    ("published", {"n": 20}, 300, ""),
    ("conservative_se", {}, 50, ""),
    ("rounded_p", {}, 100, ""),
    ("rounded_ratio", {}, 30, ""),
]
TRUTHS = {
    "95% zero, 5% N(0, 3²)": lambda random, n: random.normal(0, 3, n) * (random.random(n) < 0.05),
    "90% N(0, 0.2²), 10% N(0, 2²)": lambda random, n: (
        random.normal(size=n) * np.where(random.random(n) < 0.9, 0.2, 2)
    ),
    "N(0, 0.4²)": lambda random, n: random.normal(0, 0.4, n),
    "N(0, 1)": lambda random, n: random.normal(0, 1, n),
    "N(0, 3²)": lambda random, n: random.normal(0, 3, n),
    "0.7 × t₃": lambda random, n: 0.7 * random.standard_t(3, n),
}
TABLES = {10: 600, 30: 300, 300: 100, 10_000: 20}
THRESHOLD = 1.959964


def top_rows(table, options):
    """The tenth of the rows with the largest estimates, adjusted."""
    table = table.join(adjust(scenarios.shown(table), options)[["post_mean", "post_lower", "post_upper"]])
    return table[table.estimate >= table.estimate.quantile(0.9)]


def print_scenarios(seed):
    print("| table | tables | error over the oracle's | coverage |\n" + "|---" * 4 + "|")
    for name, settings, tables, options in CASES:
        totals = np.zeros(4)
        for random in map(np.random.default_rng, range(seed, seed + tables)):
            top = top_rows(getattr(scenarios, name)(random, **settings), options)
            errors = [(((guess - top.truth) / top.se) ** 2).sum() for guess in (top.post_mean, top.oracle)]
            totals += [*errors, top.truth.between(top.post_lower, top.post_upper).sum(), len(top)]
        label = f"{name}, {settings['n']} rows" if settings else name
        print(
            f"| {label} | {tables} | {totals[0] / totals[1]:.2f} | {totals[2] / totals[3]:.1%} |", flush=True
        )


def print_lists(seed):
    print("| offset | 60% nulls | 70% nulls | 80% nulls | 90% nulls |\n" + "|---" * 5 + "|")
    for offset in 0, 0.02:
        cells = []
        for nulls in 0.6, 0.7, 0.8, 0.9:
            totals = np.zeros(4)
            for random in map(np.random.default_rng, range(seed, seed + 60)):
                b, se, truth, _ = scenarios.genes(random, nulls=nulls).to_numpy().T
                totals += errors_in_lists(jp.fit(b + offset, se), b + offset, se, truth)
            cells.append(f"{totals[0] / totals[1]:.1%}, {totals[2] / totals[3]:.1%}")
        print(f"| {offset} | {' | '.join(cells)} |", flush=True)


def coverage(draw, rows, tables, hits):
    random, covered = np.random.default_rng(rows), []
    for _ in range(tables // 4 if hits else tables):
        beta = draw(random, 60 * rows if hits else rows)
        se = np.exp(random.normal(0, 0.3, len(beta)))
        z = beta / se + random.normal(size=len(beta))
        chosen = np.flatnonzero(abs(z) >= THRESHOLD)[:rows]
        if len(chosen):
            given = chosen if hits else slice(None)
            found = jp.diagnose((z * se)[given], se[given])
            post = Conjugate(found.prior, (z * se)[chosen], se[chosen] * found.se_factor)
            covered.append(post.covers(beta[chosen]))
    return np.concatenate(covered).mean()


def print_coverage(hits):
    print("| true effects | " + " | ".join(f"{rows:,} rows" for rows in TABLES) + " |\n" + "|---" * 5 + "|")
    for name, draw in TRUTHS.items():
        cells = (f"{coverage(draw, rows, tables, hits):.1%}" for rows, tables in TABLES.items())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_means(seed):
    cases = {
        "all published": (1.0, None),
        "15% of misses published, `Steps([1.96])`": (0.15, jp.Steps([THRESHOLD])),
        "the same, with the filter searched for": (0.15, "auto"),
    }
    print("| studies | 10 | 30 | 100 |\n" + "|---" * 4 + "|")
    for name, (leak, selection) in cases.items():
        cells = []
        for rows in 10, 30, 100:
            covered = []
            for random in map(np.random.default_rng, range(seed, seed + 200)):
                se = random.uniform(0.05, 0.3, 10 * rows)
                b = random.normal(0.15, np.hypot(0.1, se))
                kept = np.flatnonzero((b / se >= THRESHOLD) | (random.random(len(b)) < leak))[:rows]
                lower, upper = jp.diagnose(b[kept], se[kept], selection, family="normal").mean_interval()
                covered.append(lower <= 0.15 <= upper)
            cells.append(f"{np.mean(covered):.1%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parts = {
        "scenarios": lambda: print_scenarios(options.seed),
        "lists": lambda: print_lists(options.seed),
        "coverage": lambda: print_coverage(hits=False),
        "hits": lambda: print_coverage(hits=True),
        "means": lambda: print_means(options.seed),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=1000, help="of the first scenario or list")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {unknown.pop()}")
    for part in options.parts or parts:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
