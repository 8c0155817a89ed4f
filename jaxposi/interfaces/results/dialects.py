"""What the tools call their columns. To support another tool, add its names here.

Names match whatever their case, spaces and punctuation. Each role has tiers: a name in a later tier
counts only if no column has a name in an earlier one.
"""

NAMES: dict[str, tuple[tuple[str, ...], ...]] = {
    "estimate": (
        (
            *("beta", "beta_hat", "effect", "effect_size", "estimate", "est", "coef", "coefficient"),
            *("log2FoldChange", "logFC", "log2FC", "avg_log2FC", "yi", "log_odds", "logOR", "lnOR", "logHR"),
            *("all_inv_var_meta_beta", "frequentist_add_beta_1"),
        ),
        ("b", "es", "TE", "smd", "ate", "lift", "slope", "hm_beta", "mean_difference", "difference"),
    ),
    "ratio": (
        ("OR", "odds_ratio", "HR", "hazard_ratio", "RR", "risk_ratio", "relative_risk", "exp(coef)", "IRR"),
        ("hm_odds_ratio",),
    ),
    "se": (
        (
            *("se", "standard_error", "std.error", "StdErr", "sebeta", "sebetahat", "beta_se", "lfcSE"),
            *("LOG(OR)_SE", "se(coef)", "seTE", "se_logOR", "se_logHR", "slope_se", "std_err_beta"),
            *("sei", "all_inv_var_meta_sebeta", "frequentist_add_se_1"),
        ),
    ),
    "variance": (("vi", "varbeta", "sampling_variance"), ("variance", "var")),
    "z": (("z", "z_stat", "z_score", "z_value", "z_statistic", "z.ratio"),),
    "t": (("t", "t_stat", "t_value", "t_statistic", "t.ratio", "stat", "statistic", "T_OR_F_STAT"),),
    "lower": (("ci_lower", "lower_ci", "conf.low", "ci.lb", "CI.L", "L95", "OR_95L", "lower .95", "2.5 %",
               "[0.025", "lower.CL", "asymp.LCL", "lci", "ci_low", "lower 95% CI"), ("lower",)),
    "upper": (("ci_upper", "upper_ci", "conf.high", "ci.ub", "CI.R", "U95", "OR_95U", "upper .95", "97.5 %",
               "0.975]", "upper.CL", "asymp.UCL", "uci", "ci_high", "upper 95% CI"), ("upper",)),
    "p": (
        ("p", "pval", "p_value", "Pr(>|t|)", "Pr(>|z|)", "P>|t|", "P>|z|", "p_wald", "P_BOLT_LMM"),
        ("P_BOLT_LMM_INF", "pval_nominal", "all_inv_var_meta_p", "frequentist_add_pvalue"),
        ("P_LINREG",),
    ),
    "log10p": (("LOG10P", "mlogp", "mlog10p", "neg_log_10_p_value", "NEG_LOG10_P", "neglog10_pval"),),
    "df": (("df", "dof", "df.residual", "df.error", "df.total", "degrees_of_freedom"),),
    "test": (("TEST",),),
}  # fmt: skip

FALSE_FRIENDS = {
    "B": ("AveExpr", "adj.P.Val"),  # limma: the log odds of differential expression
    "Tstat": ("p.value.NA", "AC_Allele2"),  # SAIGE: a score
    "var": ("p.value.NA", "AC_Allele2"),  # SAIGE: the variance of that score
}
"""Names that mean something else in a table that also has one of these columns."""

VARIANT_TESTS = ("ADD", "ADD-CONDTL", "DOM", "REC")
"""Values of a TEST column, by preference, that mark the variant's own effect. Other rows are covariates."""

ALL_NAMES = frozenset(name for tiers in NAMES.values() for tier in tiers for name in tier)
