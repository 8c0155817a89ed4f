"""The error of default settings on two-column regressions whose posteriors are known by quadrature."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from regression_models import REFERENCE, fit_pair

for prior, kind, rule, rho, scores, means, stds in REFERENCE:
    fit = fit_pair(rho, scores, rule(2), prior, kind)
    error = np.abs(np.subtract([fit.mean(), fit.std()], [means, stds])).max()
    print(f"{kind:6} {rule.__name__:6} scales {prior.scales}, Xᵀy {scores}: {error:.4f}", flush=True)
