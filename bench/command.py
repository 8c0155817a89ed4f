"""Wall time and peak memory of the commands, on simulated files.

    python -m bench command [COMMAND ...] [--rows 10 1e4 1e7] [--folder DIR] [--options "FOR THE COMMAND"]
    python -m bench command --startup

`adjust` and `tune` read a gzipped GWAS file, and `regress` a CSV file with ten correlated predictors.
Each runs as a new process, first with an empty compilation cache and then with a warm one.
The inputs are kept in DIR, so that a second run need not write them again.
`--startup` instead times short runs with a warm cache, each in turn with `python -c "import jax"`.
"""

import argparse
import gzip
import os
import shlex
import statistics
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

    random = np.random.default_rng(0)
    with gzip.open(path, "wb", compresslevel=1) as file:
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


def write_observations(path, rows):
    import numpy as np

    random, columns = np.random.default_rng(0), min(10, rows // 3)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    y = X[:, :2] @ [5, -3] / np.sqrt(rows) + random.normal(size=rows)
    header = ",".join(["y", *(f"x{index}" for index in range(columns))])
    np.savetxt(path, np.c_[y, X], "%.6g", ",", header=header, comments="")


# The input's name, what writes it, and the options.
COMMANDS = {
    "adjust": ("gwas_{}.tsv.gz", write_gwas, "-o out.parquet"),
    "tune": ("gwas_{}.tsv.gz", write_gwas, "--cost 1"),
    "regress": ("observations_{}.csv", write_observations, "--response y"),
}


def input_file(path, write, rows):
    if not path.exists():
        partial = path.with_suffix(".partial")
        with ProcessPoolExecutor(1) as pool:  # a child would inherit this process's peak memory
            pool.submit(write, partial, rows).result()
        partial.rename(path)
    return path.resolve()


def measure(arguments, folder, status=0):
    """The seconds and the peak GiB of one run, which keeps its output and its cache in `folder`."""
    command, start = [sys.executable, *arguments], time.perf_counter()
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    with tempfile.TemporaryFile() as printed:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed, stderr=printed)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(process.returncode) != status:
            printed.seek(0)
            sys.exit(printed.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def startup(pairs=7):
    """Medians over pairs of runs, after one pair that fills the cache."""
    example = Path(__file__).resolve().parents[1] / "examples" / "experiments.csv"
    runs = {
        "--help": (["--help"], 0),
        "a bad option": (["adjust", example, "--colour"], 2),
        "adjust on 300 rows": (["adjust", example], 0),
        "tune on 300 rows": (["tune", example], 0),
    }
    print("| run | seconds | multiple of `import jax` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (words, status) in runs.items():
            own, ratios = [], []
            for _ in range(1 + pairs):
                own.append(measure(["-m", "jaxposi", *words], scratch, status)[0])
                ratios.append(own[-1] / measure(["-c", "import jax"], scratch)[0])
            print(
                f"| {name} | {statistics.median(own[1:]):.2f} | {statistics.median(ratios[1:]):.2f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "commands", nargs="*", metavar="COMMAND", help="adjust, tune or regress (default: all)"
    )
    parser.add_argument("--rows", nargs="+", type=float, default=[10, 1e4])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "jaxposi-bench")
    parser.add_argument("--runs", type=int, default=2, help="1 for the empty cache only")
    parser.add_argument("--options", type=shlex.split, default=[], help='such as "-o out.csv --kind fixed"')
    parser.add_argument("--startup", action="store_true", help="compare short runs with importing JAX")
    arguments = parser.parse_args()
    if arguments.startup:
        return startup()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| command | rows | cache | seconds | peak GiB |\n|---|---|---|---|---|")
    for command in arguments.commands or COMMANDS:
        name, write, options = COMMANDS[command]
        for rows in map(int, arguments.rows):
            source = input_file(arguments.folder / name.format(rows), write, rows)
            words = ["-m", "jaxposi", command, source, *options.split(), *arguments.options]
            with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as scratch:
                for run in range(arguments.runs):
                    seconds, peak = measure(words, scratch)
                    cache = "warm" if run else "empty"
                    print(f"| {command} | {rows:,} | {cache} | {seconds:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
