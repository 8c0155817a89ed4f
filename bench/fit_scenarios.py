"""The default `jaxposi adjust` on simulated tables with a known truth, and the errors in lists of genes.

python bench/fit_scenarios.py [--seed FIRST]
"""

import argparse

import numpy as np
import scenarios
from conjugate import errors_in_lists
from replication import adjust

import jaxposi as jp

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


def top_rows(table, options):
    """The tenth of the rows with the largest estimates, adjusted."""
    table = table.join(adjust(scenarios.shown(table), options)[["post_mean", "post_lower", "post_upper"]])
    return table[table.estimate >= table.estimate.quantile(0.9)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1000)
    seed = parser.parse_args().seed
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

    print(
        "\n| offset | "
        + " | ".join(f"{nulls}% nulls" for nulls in (60, 70, 80, 90))
        + " |\n"
        + "|---" * 5
        + "|"
    )
    for offset in 0, 0.02:
        cells = []
        for nulls in 0.6, 0.7, 0.8, 0.9:
            totals = np.zeros(4)
            for random in map(np.random.default_rng, range(seed, seed + 60)):
                b, se, truth, _ = scenarios.genes(random, nulls=nulls).to_numpy().T
                totals += errors_in_lists(jp.fit(b + offset, se), b + offset, se, truth)
            cells.append(f"{totals[0] / totals[1]:.1%}, {totals[2] / totals[3]:.1%}")
        print(f"| {offset} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
