"""The reading that a table's own numbers confirm, on made-up results in the layouts of common tools."""

import numpy as np
import pytest
from results_tables import LAYOUTS, Results, as_csv, p_of, read_table, z_of
from scipy import stats

from jaxposi.interfaces.inputs.estimates import NOTES, Note


@pytest.fixture
def read(tmp_path):
    return lambda columns, *options, digits="{:.9g}": read_table(tmp_path, as_csv(columns, digits), *options)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_other_columns_confirm_the_reading(layout, share, read):
    r = Results(share=share)
    found, _ = read(LAYOUTS[layout](r))
    assert not found.note.any()
    np.testing.assert_allclose(found.b, r.b, atol=1e-7)
    np.testing.assert_allclose(found.se, r.se, rtol=1e-3)


@pytest.mark.parametrize("layout", ["ratio called estimate", "unknown ratio", "robust se", "standardised"])
@pytest.mark.parametrize("least", [0, 3])
def test_two_decimals_are_enough_to_confirm(layout, least, read):
    r = Results(60, least=least)
    columns = LAYOUTS[layout](r)
    found, words = read(columns, digits="{:.2f}")
    assert words == read(columns)[1]
    np.testing.assert_allclose(np.exp(found.b), r.ratio, atol=0.005, rtol=0.006)


@pytest.mark.parametrize("source", ["se", "interval"])
def test_a_ratio_and_a_t_distribution_are_found_together(source, read):
    r, df = Results(), 6
    half = stats.t.isf(0.025, df) * r.se
    spread = {"se": r.se} if source == "se" else {"lower": np.exp(r.b - half), "upper": np.exp(r.b + half)}
    found, words = read({"estimate": r.ratio, **spread, "p": p_of(r.z, df)})
    np.testing.assert_allclose(p_of(found.b / found.se), p_of(r.z, df), rtol=1e-3)
    assert "about 6 degrees" in words and "log scale" in words


def test_ratios_that_are_nearly_all_below_one_are_told_by_the_signs(read):
    z = np.append(-np.linspace(0.5, 4, 30), 1)
    np.testing.assert_allclose(read({"estimate": np.exp(z / 5), "statistic": z})[0].b, z / 5, rtol=1e-7)


def test_a_df_column_widens_beside_adjusted_p_values(read):
    r = Results()
    p = p_of(r.z, 8)
    found, words = read({"estimate": r.b, "SE": r.se, "df": 8, "t.ratio": r.z, "p.value": 1 - (1 - p) ** 6})
    np.testing.assert_allclose(p_of(found.b / found.se), p, rtol=1e-5)
    assert "p.value was not used" in words


def test_a_test_against_another_value_leaves_se_alone(read):
    r = Results(share=0)
    found, _ = read({"estimate": 5 + r.b, "se": r.se, "t": r.z, "p": r.p})
    np.testing.assert_allclose([found.b, found.se], [5 + r.b, r.se], rtol=1e-7)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (lambda r: {"beta": r.b, "se": r.se / 10, "p": r.p}, "--se se or --p-value p"),
        (lambda r: {"beta": r.b, "se": r.se / 10, "z": r.z}, "--se se or --statistic z"),
        (lambda r: {"beta": r.b, "se": r.se / 10, **r.interval()}, "--se se or --ci conf.low conf.high"),
        (lambda r: {"beta": r.b, "stat": r.z * 30 * r.se, "p": r.p}, "--statistic stat or --p-value p"),
    ],
)
def test_a_gross_disagreement_is_refused_until_an_option_settles_it(columns, options, read):
    r = Results()
    with pytest.raises(ValueError, match=rf"disagree: a row with beta = .* has \|z\| = .*{options}"):
        read(columns(r))
    distrusted, trusted = options.split(" or ")
    np.testing.assert_allclose(read(columns(r), *trusted.split())[0].se, r.se, rtol=1e-3)
    assert "The columns disagree" in read(columns(r), *distrusted.split())[1]


@pytest.mark.parametrize(
    "columns",
    [
        lambda r: {"estimate": r.b, "statistic": r.count},
        lambda r: {"statistic": r.count, "p": r.p},
        lambda r: {"logFC": r.b, "LR": r.joint, "PValue": stats.chi2.sf(r.joint, 4)},
    ],
)
def test_a_count_or_a_joint_test_gives_no_standard_error(columns, read):
    with pytest.raises(ValueError, match=r"found no .*--(statistic|estimate)"):
        read(columns(Results()))


@pytest.mark.parametrize(("least", "prior_variance"), [(0, 0.1), (2.5, 0.1), (0, 0.0001), (2.5, 3)])
@pytest.mark.parametrize("tests", [("pvalue",), ("stat", "pvalue"), ("stat",), ("svalue",)])
def test_shrunken_estimates_are_refused(tests, least, prior_variance, read):
    r = Results(least=least)
    kept = prior_variance / (prior_variance + r.se**2)
    columns = {"log2FoldChange": kept * r.b, "lfcSE": np.sqrt(kept) * r.se}
    with pytest.raises(ValueError, match=r"shrunk.*Supply the unshrunk estimates"):
        read(columns | {name: r.z if name == "stat" else r.p for name in tests})


def test_shrunken_estimates_are_refused_under_any_name(read):
    r = Results()
    with pytest.raises(ValueError, match=r"'lift' seem to be shrunk"):
        read({"lift": np.where(r.p < 0.01, 0.9 * r.b, 0), "se": 0.9 * r.se, "p": r.p})


def rare_variants(rows, most_carriers):
    """Null variants in a study with few cases: Wald's test beside the binomial mid-p."""
    random = np.random.default_rng(0)
    carriers = random.integers(20, most_carriers, rows)
    cases = random.binomial(carriers, 0.02)
    b = np.log((cases + 0.5) / (carriers - cases + 0.5) * 49)
    se = np.sqrt(1 / (cases + 0.5) + 1 / (carriers - cases + 0.5))
    below = stats.binom.cdf(cases, carriers, 0.02) - stats.binom.pmf(cases, carriers, 0.02) / 2
    return {"BETA": b, "SE": se, "p.value": 2 * np.minimum(below, 1 - below)}


def test_an_exact_p_value_is_trusted(read):
    columns = rare_variants(600, 200)
    exact, wald = z_of(columns["p.value"]), abs(columns["BETA"] / columns["SE"])
    found, words = read(columns)
    size = abs(found.b / found.se)
    assert (size > 1.96).sum() == (exact > 1.96).sum() < (wald > 1.96).sum()
    np.testing.assert_allclose(size[exact < 2 * wald], exact[exact < 2 * wald], rtol=0.0101)
    assert (found.se > 0.499 * columns["SE"]).all() and "--se SE turns this off" in words
    np.testing.assert_allclose(read(columns, "--se", "SE")[0].se, columns["SE"])


def test_an_exact_p_value_is_trusted_where_only_a_few_hits_have_one(read):
    r = Results(400)
    rows = np.flatnonzero(abs(r.z) > 2)[:5]
    r.p[rows] = p_of(r.z[rows] / 2)
    found, words = read({"BETA": r.b, "SE": r.se, "P": r.p})
    r.se[rows] *= 2
    np.testing.assert_allclose(found.se, r.se, rtol=1e-4)
    assert "some significant rows" in words


@pytest.mark.parametrize(
    ("header", "main", "others"),
    [
        ("TEST,OBS_CT", "ADD", "INTERCEPT DOMDEV HET ADDxAGE GENO_2DF"),
        ("TEST,OBS_CT", "HOM", "HET AGE HOMxAGE GENO_2DF"),
        ("TEST,OBS_CT", "HET", "AGE HETxAGE"),
        ("TEST,NMISS", "DOM", "rs123 SEX DOMxSEX"),
        ("TEST,NMISS", "REC", "AGE USER_2DF"),
        ("TEST,GENPOS", "REC-CONDTL", "REC-INT_SNP REC-INT_SNPxAGE REC-INT_2DF"),
        ("TEST,GENPOS", "DOM-INT_SNP", "DOM-INT_AGE DOM-INT_SNPxAGE"),
        ("TEST,GENPOS", "ADD-INT_SNPxAGE", ""),
        ("Model,LCI_Effect", "ADD-WGR-FIRTH", "ADD-WGR-FIRTH-INT_SNP ADD-WGR-FIRTH-INT_SNPxAGE"),
    ],
)
def test_only_the_main_test_is_a_candidate(header, main, others, read):
    labels = [*others.split(), main] * 3
    test, companion = header.split(",")
    found, _ = read({test: labels, companion: "x", "BETA": 0.5, "SE": 0.2})
    assert list(found.note) == [Note.NONE if label == main else Note.COVARIATE for label in labels]


def test_tests_with_no_main_one_are_refused(read):
    with pytest.raises(ValueError, match="which of the tests 'ADDXAGE', 'AGE'"):
        read({"TEST": ["AGE", "ADDxAGE"], "OBS_CT": 9, "BETA": 0.5, "SE": 0.2})


@pytest.mark.parametrize("columns", [{"se": [0.2, 0]}, {"p": [0.01, 0]}, {"LOG10P": [2, np.inf]}])
def test_a_zero_is_noted_as_perhaps_the_strongest_hit(columns, read):
    found, _ = read({"beta": 0.5, **columns})
    assert found.note[0] == Note.NONE and "strongest hit" in NOTES[found.note[1]]


def test_an_estimate_of_zero_beside_a_statistic_is_rough(read):
    found, _ = read({"OR": ["1.25", "1.00"], "STAT": [2.5, 0.3], "P": p_of(np.array([2.5, 0.3]))})
    assert list(found.note) == [Note.NONE, Note.ROUGH] and found.rough.ranges.least_z == pytest.approx(
        [0.3], 1e-5
    )


def test_a_row_of_totals_neither_counts_nor_hides_the_reading(read):
    r = Results(30)
    columns = {name: np.append(x, x.sum()) for name, x in LAYOUTS["ratio called estimate"](r).items()}
    found, _ = read({"term": [*range(30), "Total"], **columns})
    assert list(found.note) == [Note.NONE] * 30 + [Note.TOTALS]
    np.testing.assert_allclose(found.b[:-1], r.b, atol=1e-7)
