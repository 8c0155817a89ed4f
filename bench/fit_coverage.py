"""How often the 95% intervals of selected rows (p < 0.05) cover, with the prior fitted to the same table.

python bench/fit_coverage.py [--hits]
"""

import argparse

import numpy as np
from conjugate import Conjugate

import jaxposi as jp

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


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--hits", action="store_true", help="tables that hold only the selected rows")
    hits = parser.parse_args().hits
    print("| true effects | " + " | ".join(f"{rows:,} rows" for rows in TABLES) + " |\n" + "|---" * 5 + "|")
    for name, draw in TRUTHS.items():
        cells = (f"{coverage(draw, rows, tables, hits):.1%}" for rows, tables in TABLES.items())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
