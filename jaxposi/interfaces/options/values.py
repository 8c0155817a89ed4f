"""The values that options take."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def number(text: str) -> float:
    if isinstance(value := number_or_column(text), str):
        raise ArgumentTypeError(f"{text!r} is not a number")
    return value


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def number_or_column(text: str) -> float | str:
    try:
        return text if math.isnan(float(text)) else float(text)
    except ValueError:
        return text


def finite(text: str) -> float:
    return _checked(text, math.isfinite, "be finite")


def null(text: str) -> float | None:
    """None stands for the centre."""
    return None if text in ("center", "centre") else finite(text)


def fraction(text: str) -> float:
    return _checked(text, lambda value: 0 < value < 1, "lie strictly between 0 and 1")


def positive(text: str) -> float:
    return _checked(text, lambda value: 0 < value < math.inf, "be positive and finite")


def not_negative(text: str) -> float:
    return _checked(text, lambda value: 0 <= value < math.inf, "be finite and not negative")


def whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        demand = f"be a whole number of at least {least}"
        return int(_checked(text, lambda value: value >= least and value.is_integer(), demand))

    return parse


def word_or(word: str, parse: Callable[[str], float]) -> Callable[[str], float | str]:
    return lambda text: word if text.lower() == word else parse(text)


def degrees(text: str) -> float | str:
    is_column = isinstance(number_or_column(text), str)
    return text if is_column else _checked(text, lambda value: value > 0, "be positive")


def figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ArgumentTypeError(f"{text} must end in .png, .pdf or .svg")
    return Path(text)


def _checked(text: str, holds: Callable[[float], bool], demand: str) -> float:
    if not holds(value := number(text)):
        raise ArgumentTypeError(f"must {demand}, not {text}")
    return value
