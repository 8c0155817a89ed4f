"""Wall time and peak memory of `jaxposi adjust` on simulated, gzipped GWAS files.

    python bench/command.py --rows 300 3e6 1e7 3e7 [--folder DIR] [-- OPTIONS FOR ADJUST]

Each size runs as a new process, first with an empty compilation cache and then with a warm one.
The inputs are kept in DIR, so that a second run need not write them again.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def write_gwas(path, rows):
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    from scipy.special import ndtr

    def printed(values):
        """Six significant digits, as GWAS tools print."""
        scale = 10.0 ** (5 - np.floor(np.log10(np.maximum(abs(values), 1e-290))))
        return (np.round(values * scale) / scale).astype(np.float32)

    random, partial = np.random.default_rng(0), path.with_suffix(".partial")
    with gzip.open(partial, "wb", compresslevel=1) as file:
        file.write(b"CHR\tSNP\tPOS\tA1\tA2\tN\tAF1\tBETA\tSE\tP\n")
        for start in range(0, rows, 500_000):
            index = np.arange(start, min(start + 500_000, rows))
            frequency = random.beta(0.6, 0.6, len(index)) * 0.998 + 0.001
            se = 1 / np.sqrt(900_000 * frequency * (1 - frequency))
            beta = random.choice([0, 0.002, 0.01], len(index), p=[0.9, 0.09, 0.01]) * random.normal(
                size=len(index)
            )
            b = beta + se * random.normal(size=len(index))
            names = pc.binary_join_element_wise(
                "rs", pa.array(random.integers(10**9, size=len(index))).cast("string"), ""
            )
            alleles = [pa.array(list("ACGT")).take(random.integers(4, size=len(index))) for _ in range(2)]
            columns = [1 + index * 22 // rows, names, index * 97 % 250_000_000, *alleles]
            columns.append(random.integers(440_000, 456_000, len(index)))
            columns += map(printed, (frequency, b, se, 2 * ndtr(-abs(b / se))))
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, list("abcdefghij")), file, options)
    partial.rename(path)


def measure(command, cache):
    start = time.perf_counter()
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, env=environment, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", nargs="+", type=float, default=[300, 3e6, 1e7])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "jaxposi-bench")
    parser.add_argument("--format", default="parquet", help="the output's extension")
    parser.add_argument("--runs", type=int, default=2, help="1 for the empty cache only")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"{'rows':>12}  {'cache':5}  {'seconds':>7}  {'peak GiB':>8}")
    for rows in map(int, arguments.rows):
        source = arguments.folder / f"gwas_{rows}.tsv.gz"
        if not source.exists():
            with ProcessPoolExecutor(1) as pool:  # a child would inherit this process's peak memory
                pool.submit(write_gwas, source, rows).result()
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            output = f"{scratch}/out.{arguments.format}"
            command = [
                sys.executable,
                "-m",
                "jaxposi",
                "adjust",
                str(source),
                "-o",
                output,
                *arguments.options,
            ]
            for run in range(arguments.runs):
                seconds, peak = measure(command, f"{scratch}/cache")
                print(f"{rows:12,}  {'warm' if run else 'empty':5}  {seconds:7.2f}  {peak:8.2f}", flush=True)


if __name__ == "__main__":
    main()
