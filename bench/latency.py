"""First calls, small calls, risk, tuning, and memory at 100 million pairs.

python -m bench latency
"""

import resource
import time

import numpy as np

import jaxposi as jp
from bench.baseline import pairs, seconds

PRIOR = jp.NormalMixture([0.9, 0.1], [0.2, 2.0])
imported = time.perf_counter()


def moments(b, thresholds, se=1.0):
    return jp.posterior(b, thresholds, PRIOR, se, kind="fixed").moments()


few = pairs(10)
moments(*few)
print(f"first call on 10 rows: {time.perf_counter() - imported:.2f} s after the import")
print(f"warm call on 10 rows: {seconds(lambda: moments(*few), 200) * 1e3:.2f} ms")

b, thresholds = (np.tile(column, 100) for column in pairs(1_000_000)[:2])
held = sum(array.nbytes for array in (b, thresholds, *moments(b, thresholds)))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(f"100 million pairs: the whole process peaks {(peak - held) / 1e9:.2f} GB above its inputs and outputs")

for kind in ("fixed", "random"):
    risk = seconds(lambda kind=kind: jp.risk(np.linspace(0, 8, 10_000), PRIOR, kind=kind).total)
    tune = seconds(lambda kind=kind: jp.tune(PRIOR, kind=kind, cost=1.0).threshold, 20)
    print(f"{kind}: risk over 10,000 thresholds {risk * 1e3:.0f} ms, tune {tune * 1e3:.1f} ms")
