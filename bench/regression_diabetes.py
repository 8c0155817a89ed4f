"""Naive, adjusted and PoSI intervals on the diabetes data of Efron and others (2004)."""

from sklearn.datasets import load_diabetes

import jaxposi as jp

X, y = load_diabetes(return_X_y=True, as_frame=True)
print(jp.regression(X, y, jp.Lasso(100), jp.Flat(), kind="fixed", ess=10_000).summary())
