"""The command as a function. It loads the table libraries only when it is called."""

from typing import Any


def adjust(table: Any, *, quiet: bool = False, **options: Any) -> Any:
    """All that `jaxposi adjust` does, in one call.

    Args:
        table: A pandas or Polars data frame, or the path of a file.
        quiet: Whether to keep the summary from standard error. A pandas result holds it in `attrs`.
        **options: The command's, with `_` for `-`: `p_threshold=5e-8`, `compare=True`,
            `covariate=["team", "year"]`. `prior` may also be a prior itself.

    Returns:
        The same kind of frame with the new columns, and with a pandas index kept. A path gives pandas.

    >>> import pandas as pd
    >>> tests = pd.DataFrame({"lift": [5.0, -1.0], "se": [2.0, 1.0]}, index=["new page", "new logo"])
    >>> adjust(tests, weights=[1], scales=[2], quiet=True).post_mean.round(2).to_dict()
    {'new page': 2.5, 'new logo': -0.8}
    """
    from jaxposi.interfaces.frames import adjust_frame

    return adjust_frame(table, quiet, options)
