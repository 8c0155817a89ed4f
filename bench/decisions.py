"""Totals, replication, ranks and the gain under the default fit, against the truth; and their speed.

python -m bench decisions [totals] [chances] [gain] [speed] [--upworthy FOLDER]
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import jaxposi as jp
from bench.baseline import seconds
from bench.truth import scenarios
from jaxposi.interfaces.commands.cache import padded

NAMES = [
    "plain",
    "rates",
    "lifts",
    "genes",
    "best_variant",
    "best_arm",
    "fold_change_cut",
    "published",
    "conservative_se",
]


def fitted(name, count):
    for random in map(np.random.default_rng, range(2000, 2000 + count)):
        b, se, truth, _ = getattr(scenarios, name)(random).to_numpy().T
        found = jp.diagnose(b, se)
        post = jp.posterior(b, jp.Above(1.96), padded(found.prior), se * found.se_factor, kind="random")
        yield post, truth, random, found


def totals():
    print(
        "| table | total of z ≥ 1.96 | of the top tenth | the same, without the draws |\n" + "|---" * 4 + "|"
    )
    for name in NAMES:
        covered = []
        for post, truth, _, found in fitted(name, 100):
            for rows in post.selected, post.b >= np.quantile(post.b, 0.9):
                total = post.total(rows)
                whole = total.var() + found.factor_variance(post.b @ rows - total.mean())
                covered += [
                    abs(total.mean() - truth @ rows) <= 1.96 * var**0.5 for var in (whole, total.own_var)
                ]
        shares = np.reshape(covered, (-1, 4)).mean(0)
        print(
            f"| {name} | {shares[0]:.0%} | {shares[2]:.0%} | {shares[1]:.0%}, {shares[3]:.0%} |", flush=True
        )


def chances():
    predicted, happened = {"replication": [], "top ten": []}, {"replication": [], "top ten": []}
    for name in NAMES:
        for post, truth, random, _ in fitted(name, 3 if name == "genes" else 20):
            predicted["replication"].append(post.replication(post.se, 1.96))
            happened["replication"].append(np.sign(post.b) * random.normal(truth / post.se) >= 1.96)
            predicted["top ten"].append(post.rank_probability(10))
            happened["top ten"].append(truth >= np.sort(truth)[-10])
    edges = [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 1.001]
    print(
        "\n| predicted, observed | "
        + " | ".join(f"under {min(edge, 1):.0%}" for edge in edges[1:])
        + " |\n"
        + "|---" * 8
        + "|"
    )
    for label in predicted:
        chance, outcome = np.concatenate(predicted[label]), np.concatenate(happened[label])
        bins = [np.digitize(chance, edges) == index for index in range(1, len(edges))]
        print(
            f"| {label} | "
            + " | ".join(
                f"{chance[own].mean():.1%}, {outcome[own].mean():.1%}" if own.any() else "none"
                for own in bins
            )
            + " |"
        )


def gain():
    weights, scales, locs, shares = (
        [0.9, 0.07, 0.03],
        np.array([0.3, 0.5, 1.2]),
        np.array([-0.2, 0.8, 3.0]),
        [],
    )
    for post, *_ in fitted("lifts", 20):
        cut = jp.tune(post.prior, post.se, kind="random", cost=0.3, side="above", loss="gain").threshold
        spread = np.hypot(scales, post.se[:, None])
        x = (
            np.append([cut, 1.645], np.linspace(1, 3, 101))[:, None, None] * post.se[:, None] - locs
        ) / spread
        gains = (((locs - 0.3) * stats.norm.sf(x) + scales**2 / spread * stats.norm.pdf(x)) @ weights).mean(1)
        shares.append(gains[:2] / gains.max())
    (tuned, usual), least = np.mean(shares, 0), np.min(shares, 0)[0]
    print(f"\nOf the best gain on lifts: tuned {tuned:.2%} (least {least:.2%}), p < 0.05 {usual:.2%}")


def speed():
    b, se = scenarios.plain(np.random.default_rng(0), 10**6).to_numpy().T[:2].copy()
    prior, cuts = jp.fit(b, se), np.linspace(0, 5, 1000)
    post, few = (jp.posterior(b[:rows], 1.96, prior, se[:rows], kind="random") for rows in (None, 1000))
    unit = seconds(post.moments, 3)
    print(f"\nmoments on a million rows: {unit:.3f} s")
    for label, call in {
        "total": lambda: post.total("selected").std(),
        "lfsr": post.lfsr,
        "svalue": post.svalue,
        "replication": lambda: post.replication(se / 2, 1.96),
    }.items():
        print(f"{label}: {seconds(call, 3) / unit:.1f} times that")
    print(f"ranks among 1,000: {seconds(lambda: few.rank_probability(10), 3):.2f} s")
    for kind, own, errors in (
        ("random", prior, se[:, None]),
        ("fixed", jp.NormalMixture([0.9, 0.1], [0.2, 2]), 1.0),
    ):
        sweep = jp.posterior(b[:, None], cuts, own, errors, kind=kind)
        part = jp.posterior(
            b[:10_000, None], cuts, own, errors if np.ndim(errors) == 0 else errors[:10_000], kind=kind
        )
        held, start = seconds(part.moments, 2) * 100, time.perf_counter()
        sweep.total("selected", axis=0)
        summed = time.perf_counter() - start
        tracemalloc.start()
        sweep.total("selected", axis=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{kind}: {summed:.1f} ns a pair summed, in {peak / 2**20:.0f} MiB; {held:.1f} ns held")


def upworthy(folder):
    arms, tests = pd.read_csv(folder / "upworthy_arms.csv.gz"), pd.read_csv(folder / "upworthy.csv")
    print("\n| | raw | predicted | second half |\n|---|---|---|---|")
    for name, table, rule in (
        ("arms", arms, jp.winners(arms.b, arms.se, arms.test)),
        ("tests", tests, jp.Above(1.96)),
    ):
        post = jp.posterior(table.b, rule, jp.fit(table.b, table.se), table.se, kind="random")
        won, total, chance = (
            table[post.selected],
            post.total("selected"),
            post.replication(table.se_rep, 1.96)[post.selected],
        )
        print(
            f"| {name}: total of {len(won):,} winners | {won.b.sum():.0f} | "
            f"{total.mean():.0f} ± {1.96 * total.std():.0f} | "
            f"{won.b_rep.sum():.0f} ± {1.96 * np.sqrt(won.se_rep @ won.se_rep):.0f} |"
        )
        plugged, spread = (
            stats.norm.sf(1.96 - won.b / won.se_rep).sum(),
            1.96 * np.sqrt(chance @ (1 - chance)),
        )
        again = (np.sign(won.b) * won.b_rep / won.se_rep >= 1.96).sum()
        print(f"| {name}: replications | {plugged:.0f} | {chance.sum():.0f} ± {spread:.0f} | {again} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--upworthy", type=Path, help="the folder of upworthy.csv and upworthy_arms.csv.gz")
    arguments, parts = parser.parse_args(), {part.__name__: part for part in (totals, chances, gain, speed)}
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is called {unknown.pop()}")
    for part in arguments.parts or ([] if arguments.upworthy else parts):
        parts[part]()
    if arguments.upworthy:
        upworthy(arguments.upworthy)
