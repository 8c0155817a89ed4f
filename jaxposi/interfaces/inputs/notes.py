"""Why a row has no result."""

import enum


class Note(enum.IntEnum):
    NONE = 0
    COVARIATE = enum.auto()
    TOTALS = enum.auto()
    NO_ESTIMATE = enum.auto()
    BAD_ESTIMATE = enum.auto()
    NO_SE = enum.auto()
    ZERO_SE = enum.auto()
    BAD_SE = enum.auto()
    ROUGH = enum.auto()
    NO_DF = enum.auto()
    NO_THRESHOLD = enum.auto()
    NOT_SELECTED = enum.auto()
    NO_POSTERIOR = enum.auto()


NOTES = {
    Note.NONE: "",
    Note.COVARIATE: "covariate or other test",
    Note.TOTALS: "row of totals",
    Note.NO_ESTIMATE: "estimate is missing or not a number",
    Note.BAD_ESTIMATE: "estimate is infinite",
    Note.NO_SE: "standard error is missing or not a number",
    Note.ZERO_SE: "standard error is 0 as printed, so this may be the strongest hit",
    Note.BAD_SE: "standard error is not positive and finite",
    Note.ROUGH: "known only roughly, so se is estimated; at p = 0 or a bound, it may be the strongest hit",
    Note.NO_DF: "degrees of freedom are missing or not positive",
    Note.NO_THRESHOLD: "threshold is missing or not a number",
    Note.NOT_SELECTED: "not selected",
    Note.NO_POSTERIOR: "no proper posterior",
}
