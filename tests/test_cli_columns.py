"""From each tool's columns to an estimate and a standard error, on made-up rows in the tools' layouts."""

import numpy as np
import pytest
from results_tables import read_table, z_of
from scipy import special, stats

from jaxposi.interfaces.inputs.estimates import Note
from jaxposi.interfaces.options.parser import build_parser
from jaxposi.interfaces.options.results_table import open_results


@pytest.fixture
def read(tmp_path):
    return lambda text, *options: read_table(tmp_path, text, *options)[0]


# Each holds b = 0.5 and se = 0.2, so z = 2.5, p = 0.01241933 and the odds ratio is 1.648721.
DIALECTS = {
    "GWAS-SSF": "chromosome\tbeta\todds_ratio\tstandard_error\tp_value\n1\t0.5\tNA\t0.2\t0.0124",
    "GWAS-SSF ratios": "beta\thazard_ratio\tstandard_error\tneg_log_10_p_value\nNA\t1.648721\t#NA\t1.905902",
    "PLINK 2 linear": "#CHROM\tID\tTEST\tBETA\tSE\tT_STAT\tP\n1\trs1\tADD\t0.5\t0.2\t2.5\t0.0124193",
    "PLINK 2 logistic": "#CHROM\tTEST\tOR\tLOG(OR)_SE\tZ_STAT\tP\n1\tADD\t1.648721\t0.2\t2.5\t0.0124",
    "PLINK 1": " CHR  SNP  TEST        OR  STAT          P \n   1  rs1   ADD  1.648721   2.5  0.0124193 ",
    "REGENIE": "CHROM ID TEST BETA SE CHISQ LOG10P EXTRA\n1 rs1 ADD 0.5 0.2 6.25 1.9059 NA",
    "BOLT-LMM": "SNP\tP_LINREG\tBETA\tSE\tP_BOLT_LMM_INF\tP_BOLT_LMM\nrs1\t2E-02\t0.5\t0.2\t1E-02\t1E-02",
    "SAIGE": "MarkerID\tAC_Allele2\tBETA\tSE\tTstat\tvar\tp.value\nrs1\t9\t0.5\t0.2\t12.5\t25\t0.0124",
    "SAIGE without SE": "AC_Allele2\tBETA\tTstat\tvar\tp.value\n9\t0.5\t12.5\t25\t0.01241933",
    "METAL": "MarkerName\tEffect\tStdErr\tP-value\tHetDf\tHetPVal\nrs1\t0.5\t0.2\t0.0124\t2\t0.7",
    "FinnGen": "#chrom\tpval\tmlogp\tbeta\tsebeta\n1\t0.0124\t1.9\t0.5\t0.2",
    "COJO": "SNP A1 A2 freq b se p N\nrs1 A G 0.1 0.5 0.2 0.0124 900",
    "DESeq2": '"","baseMean","log2FoldChange","lfcSE","stat","pvalue","padj"\n"g",9,0.5,0.2,2.5,0.0124,NA',
    "limma": "logFC\tAveExpr\tt\tP.Value\tadj.P.Val\tB\ng\t0.5\t7\t2.5\t0.0124193\t0.2\t-3",
    "broom": "effect,term,estimate,std.error,statistic\nfixed,x,0.5,0.2,2.5",
    "broom, exponentiated": "term,estimate,std.error,statistic\nx,1.648721,0.2,2.5",
    "exponentiated interval": "term,estimate,conf.low,conf.high\nx,1.648721,1.114056,2.439987",
    "Stata ratios": "term,Odds ratio,Std. err.,z,P>|z|\nx,1.648721,0.3297443,2.5,0.012",
    "R summary": '"Estimate" "Std. Error" "z value" "Pr(>|z|)"\n"x" 0.5 0.2 2.5 0.0124',
    "coxph": ",coef,exp(coef),se(coef),z\nx,0.5,1.65,0.2,2.5",
    "metafor": '"study" "yi" "vi"\n1 0.5 0.04',
    "interval": "HR,ci_lower,ci_upper\n1.648721,1.114056,2.439987",
    "p only": "Beta;P\n0,5;0,01241933",
    "z and se": "z,se\n2.5,0.2",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dialect_needs_no_options(dialect, read):
    b, se, _, note, _ = read(DIALECTS[dialect])
    assert (b[0], se[0], note[0]) == pytest.approx((0.5, 0.2, 0), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y,beta,se\n0.5,0.2,9,9", "--estimate X --se y"),
        ("x,y\n1.648721,0.04", "--ratio x --variance y"),
        ("OR,beta,w\n1.648721,9,2.5", "--estimate OR --statistic w"),
        ("b,se,x,y\n0.5,9,0.108007,0.891993", "--ci x y"),
        ("b,x\n0.5,0.01241933", "--p-value x"),
        ("b,se,p\n0.5,0.2,77", "--se se"),
    ],
)
def test_options_name_the_columns(text, options, read):
    b, se, *_ = read(text, *options.split())
    assert (b[0], se[0]) == pytest.approx((0.5, 0.2), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("beta,estimate,se\n1,2,3", "", "'beta', 'estimate'.*--estimate"),
        ("beta,se,SE\n1,2,3", "", "'se', 'SE'.*--se"),
        ("b,se,b_rep,se_rep\n1,2,3,4", "--estimate b_rep", "'se', 'se_rep'.*--se"),
        ("AveExpr,B,P.Value\n1,2,0.1", "", "no column of estimates among 'AveExpr'"),
        ("id,beta\nx,1", "", "no standard errors"),
        ("beta,se,P\n1,1,0.3\n2,1,7.3", "", "'P' holds 7.3"),
        ("beta,se\n1,1", "--estimate b", "no column is called 'b'"),
        ("id,se\nx,1", "--estimate id", "holds no numbers"),
        ("beta,se\n1,1", "--se se --df se", "already has another role"),
        ("beta,se\n", "", "no rows"),
    ],
)
def test_unclear_columns_are_refused(text, options, complaint, read):
    with pytest.raises(ValueError, match=complaint):
        read(text, *options.split())


def test_a_table_of_z_alone_is_on_the_z_scale(read):
    b, se, *_ = read("SNP\tZ\tN\nrs1\t-2.5\t900")
    assert (b[0], se[0]) == (-2.5, 1)


@pytest.mark.parametrize("text", ["beta,p\n-3,1e-400", "beta,LOG10P\n-3,400"])
def test_a_p_value_below_float64_gives_its_standard_error(text, read):
    b, se, *_ = read(text)
    assert special.log_ndtr(b[0] / se[0]) + np.log(2) == pytest.approx(-400 * np.log(10))


def test_each_unusable_row_says_why(read):
    rows = ["a,ADD,1,1", "b,SEX,1,1", "c,ADD,NA,1", "d,ADD,inf,1", "e,ADD,1,", "f,ADD,1,0", "g,ADD,0,-1"]
    rows.append("Total,ADD,4,4")
    assert list(read("\n".join(["id,TEST,beta,se", *rows])).note) == [
        *(
            Note.NONE,
            Note.COVARIATE,
            Note.NO_ESTIMATE,
            Note.BAD_ESTIMATE,
            Note.NO_SE,
            Note.ZERO_SE,
            Note.BAD_SE,
            Note.TOTALS,
        )
    ]
    assert not read("id,test,beta,se\na,blue,1,1\ntotal,red,3,1").note.any()


@pytest.mark.parametrize(
    ("header", "options", "df"),
    [
        ("logFC,t,P.Value,_,__", "", 4),
        ("logFC,t,P.Value,_,__", "", np.arange(2000) % 9 + 3),
        ("logFC,_,P.Value,se,__", "", 10),
        ("logFC,t,_,__,df", "", np.arange(2000) % 9 + 3),
        ("logFC,_,__,se,nu", "--df nu", 4),
        ("logFC,_,__,se,___", "--df 4", 4),
    ],
)
def test_widened_errors_give_the_p_value_of_t(header, options, df, read):
    t = np.random.default_rng(0).standard_t(df, 2000)
    p = 2 * stats.t.sf(abs(t), df)
    text = "\n".join(
        [header, *(",".join(map(str, row)) for row in np.c_[t / 4, t, p, 0 * t + 0.25, 0 * t + df])]
    )
    b, se, *_ = read(text, *options.split())
    np.testing.assert_allclose(2 * stats.norm.sf(abs(b / se)), p, rtol=1e-4)
    np.testing.assert_allclose(read(text, "--df", "inf").se, 0.25)


def test_p_values_of_another_test_widen_nothing(read):
    z = np.random.default_rng(0).normal(0, 3, 500)
    for p in (stats.norm.sf(abs(z)), np.random.default_rng(1).random(500), 2 * stats.norm.sf(abs(z))):
        text = "\n".join(
            ["beta,stat,p", *(f"{one},{one},{other:.4g}" for one, other in zip(z, p, strict=True))]
        )
        np.testing.assert_allclose(read(text).se, 1)


@pytest.mark.parametrize(
    ("cell", "least_p", "most_p"),
    [
        *((cell, 0, 0.001) for cell in ("<.001", "< 0.001", "p<.001", "P < .001", "≤.001", "<=1e-3")),
        ("<2e-16", 0, 2e-16),
        (">.05", 0.05, 1),
        (".000", 0, 0.0005),
        *((cell, 0, 1e-12) for cell in ("0", "0.0", "0.00E+00")),
        ("1.00", 0.995, 1),
        ("1", 0.9995, 1),
    ],
)
def test_a_rough_p_value_bounds_z(cell, least_p, most_p, read):
    others = "".join(f"0.5;{p}\n" for p in (0.012, 0.345, 0.678, 0.901, 1e-12))
    found = read(f"beta;p\n{others}-0.3;{cell}\n0.2;NA")
    assert list(found.note) == [0] * 5 + [Note.ROUGH, Note.NO_SE]
    np.testing.assert_allclose(np.vstack(found.rough).ravel(), [5, -0.3, -0.3, z_of(most_p), z_of(least_p)])


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("OR,p\n1.25,0.01\n1.00,0.8", np.log(0.995), np.log(1.005)),
        ("OR,p\n1.25,0.01\n1,0.8", np.log(0.995), np.log(1.005)),
        ("beta;p\n0,1234;0,01\n-0,00;0,8", -0.005, 0.005),
    ],
)
def test_an_estimate_that_prints_as_zero_keeps_its_z(text, least, most, read):
    np.testing.assert_allclose(np.vstack(read(text).rough).ravel(), [1, least, most, z_of(0.8), z_of(0.8)])


def test_a_row_with_a_standard_error_is_not_rough(read):
    found = read("beta,se,p\n0.9,0.1,<.001\n0.00,0.1,1\n0.9,0.1,0")
    assert found.rough is None and not found.note.any()


def test_a_p_value_of_zero_is_bounded_by_the_whole_column(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxposi.interfaces.tables.table.BATCH_ROWS", 2)
    (tmp_path / "table").write_text("beta,p\n1,0\n1,0.5\n1,0.2\n1,1e-30")
    with open_results(build_parser().parse_args(["adjust", str(tmp_path / "table")])) as source:
        first, _ = source.scan("")
    assert first.estimates.rough.ranges.least_z == pytest.approx([z_of(1e-30)])


def test_a_threshold_is_not_a_p_value(read):
    with pytest.raises(ValueError, match="no standard errors"):
        read("beta,p_threshold\n0.5,0.05")
