"""Writes the simulated tables of the manual's job pages, but for experiments.csv, into this folder."""

from pathlib import Path

import numpy as np
import pandas as pd


def measured(random: np.random.Generator, name: str, truth: np.ndarray, se: np.ndarray) -> pd.DataFrame:
    labels = [f"{name}_{number:0{len(str(len(se)))}}" for number in range(1, len(se) + 1)]
    return pd.DataFrame({name: labels, "estimate": random.normal(truth, se), "se": se, "true_effect": truth})


def genes(random: np.random.Generator) -> pd.DataFrame:
    """A quarter of the genes change, and those with few reads are noisy. The names are DESeq2's."""
    se = np.sqrt(2.8 / random.lognormal(3.5, 1.5, 1000).clip(2) + 0.02)
    table = measured(random, "gene", np.where(random.random(1000) < 0.25, random.normal(size=1000), 0), se)
    return table.rename(columns={"estimate": "log2FoldChange", "se": "lfcSE"}).round(3)


def schools(random: np.random.Generator) -> pd.DataFrame:
    """Mean test scores. Schools have an sd of 12 around 500, and pupils one of 80."""
    pupils = random.lognormal(4, 0.9, 150).clip(10).astype(int)
    table = measured(random, "school", random.normal(500, 12, 150), 80 / np.sqrt(pupils))
    return table.assign(pupils=pupils).round(1)


def studies(random: np.random.Generator) -> pd.DataFrame:
    """Effects are N(0.15, 0.1²). A study with z ≥ 1.96 is published, and any other 15% of the time."""
    table = measured(random, "study", random.normal(0.15, 0.1, 250), random.uniform(0.05, 0.3, 250))
    return table[(table.estimate / table.se >= 1.96) | (random.random(250) < 0.15)].round(3)


def patients(random: np.random.Generator) -> pd.DataFrame:
    """The response rises by 0.5 for each unit of dose and by 0.8 at the north site. No marker matters."""
    table = pd.DataFrame(random.normal(size=(120, 15)), columns=[f"marker_{n}" for n in range(1, 16)])
    table.insert(0, "dose", random.normal(4, 1, 120))
    table.insert(1, "site", random.choice(["east", "north", "west"], 120))
    return table.assign(response=random.normal(0.5 * table.dose + 0.8 * (table.site == "north"))).round(2)


if __name__ == "__main__":
    for simulate in genes, schools, studies, patients:
        path = Path(__file__).with_name(f"{simulate.__name__}.csv")
        simulate(np.random.default_rng(0)).to_csv(path, index=False)
