"""What the tools call their columns and tests. To support another tool, add its names here.

Names match whatever their case, spaces and punctuation. Each role has tiers. The table's numbers decide
between the columns of a role, and where they do not, a name in an earlier tier wins.
"""

NAMES: dict[str, tuple[tuple[str, ...], ...]] = {
    "estimate": (
        ("bJ", "bC"),  # COJO's joint and conditional estimates, on which it selects
        (
            *("beta", "beta_hat", "effect", "effect_size", "estimate", "est", "coef", "coefficient"),
            *("log2FoldChange", "logFC", "log2FC", "avg_log2FC", "yi", "log_odds", "logOR", "lnOR", "logHR"),
            *("all_inv_var_meta_beta", "frequentist_add_beta_1", "Parameter Estimate", "avg_logFC"),
        ),
        ("b", "es", "TE", "smd", "ate", "lift", "slope", "hm_beta", "mean_difference", "difference"),
    ),
    "ratio": (
        ("OR", "odds_ratio", "HR", "hazard_ratio", "RR", "risk_ratio", "relative_risk", "exp(coef)", "IRR"),
        ("hm_odds_ratio", "Haz. ratio", "Exp(B)", "aOR", "aHR", "rate_ratio"),
    ),
    "se": (
        ("bJ_se", "bC_se", "robust.se", "Robust std. err.", "Robust S.E."),
        (
            *("se", "standard_error", "std.error", "StdErr", "sebeta", "sebetahat", "beta_se", "lfcSE"),
            *("LOG(OR)_SE", "se(coef)", "seTE", "se_logOR", "se_logHR", "slope_se", "std_err_beta"),
            *("sei", "all_inv_var_meta_sebeta", "frequentist_add_se_1", "SE B"),
        ),
    ),
    "variance": (("vi", "varbeta", "sampling_variance"), ("variance", "var")),
    "statistic": (
        ("z", "z_stat", "z_score", "z_value", "z_statistic", "z.ratio", "Z_OR_F_STAT"),
        ("t", "t_stat", "t_value", "t_statistic", "t.ratio", "stat", "statistic", "T_OR_F_STAT"),
    ),
    "chi_square": (("CHISQ", "Wald", "Wald Chi-Square", "WaldChiSq", "Chi-Square", "chi2", "LR"),),
    "lower": (("ci_lower", "lower_ci", "conf.low", "ci.lb", "CI.L", "L95", "OR_95L", "lower .95", "2.5 %",
               "[0.025", "lower.CL", "asymp.LCL", "lci", "ci_low", "lower 95% CI", "LCI_Effect"),
              ("lower",)),
    "upper": (("ci_upper", "upper_ci", "conf.high", "ci.ub", "CI.R", "U95", "OR_95U", "upper .95", "97.5 %",
               "0.975]", "upper.CL", "asymp.UCL", "uci", "ci_high", "upper 95% CI", "UCI_Effect"),
              ("upper",)),
    "p": (
        ("pJ", "pC"),
        ("p", "pval", "p_value", "Pr(>|t|)", "Pr(>|z|)", "P>|t|", "P>|z|", "p_wald", "P_BOLT_LMM"),
        ("P_BOLT_LMM_INF", "pval_nominal", "all_inv_var_meta_p", "frequentist_add_pvalue"),
        ("P_LINREG", "Sig. (2-tailed)", "Pr > ChiSq", "ProbChiSq", "Probt"),
        ("Sig.",),  # the last tier may also be something else, such as a flag
    ),
    "log10p": (("LOG10P", "mlogp", "mlog10p", "neg_log_10_p_value", "NEG_LOG10_P", "neglog10_pval"),),
    "df": (("df", "dof", "df.residual", "df.error", "df.total", "degrees_of_freedom"),),
}  # fmt: skip

MISLEADING_NAMES = (
    ("B", "AveExpr"),  # limma: the log odds of differential expression
    ("B", "adj.P.Val"),
    ("Tstat", "AC_Allele2"),  # SAIGE: a score
    ("Tstat", "p.value.NA"),
    ("var", "AC_Allele2"),  # SAIGE: the variance of that score
    ("var", "p.value.NA"),
    ("Beta", "B", "Std. Error"),  # SPSS: the standardised coefficient
    ("Beta", "B", "SE B"),
    ("T", "U", "A1"),  # PLINK --tdt: a count of transmissions
)
"""The first name means something else in a table that also has the others."""

SHRUNK = (("log2FoldChange", "svalue"),)
"""The first column holds shrunken estimates in a table that also has the others."""

SHRINKABLE = (("log2FoldChange", "lfcSE"),)
"""Likewise, but only if its |z| is short of the table's test at all: the tool has no more exact test."""

P_THRESHOLD = (
    r"(p|pval|pvalue|sig|significance)(thr|thresh|threshold|cut|cutoff)|(threshold|cutoff)(p|pval|pvalue)"
)
"""The pattern of the plain name of a column that holds each row's p threshold."""

OWN_OUTPUT = (("svalue", "se_used", "post_mean"),)
"""A table with these was written by `adjust`, so its s-values say nothing of shrinkage."""

TEST_COLUMNS = (("TEST", "OBS_CT"), ("TEST", "NMISS"), ("TEST", "GENPOS"), ("Model", "LCI_Effect"))
"""The first column names each row's test, in a table that also has the others: PLINK 2 and 1, and REGENIE."""

_METHODS = "(-(WGR|FIRTH|SPA|LOG|LR|POISSON|COX|CONDTL))*"
MAIN_TESTS = (
    *(f"{model}{_METHODS}" for model in ("ADD", "DOM", "REC", "HOM", "HET")),
    f"(ADD|DOM|REC){_METHODS}-INT_SNP",  # REGENIE's main effect beside an interaction
)
"""Patterns of the tests of a variant's own effect, by preference."""

ALL_NAMES = frozenset(name for tiers in NAMES.values() for tier in tiers for name in tier)
