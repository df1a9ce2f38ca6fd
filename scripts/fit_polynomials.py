"""Fits the polynomials of the f32 vector math and prints runtime/src/simd/math/polynomials.rs.

python scripts/fit_polynomials.py > runtime/src/simd/math/polynomials.rs
"""

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[float], float]

LN_2 = math.log(2)


@dataclass
class Fit:
    """A polynomial of `terms` coefficients that approximates `function` on `interval`."""

    name: str
    formula: str
    function: Function
    interval: tuple[float, float]
    terms: int
    # Fixing the constant term keeps results exact at 0.
    constant: float | None = None
    # How much an absolute error counts at each point. The default gives the relative error.
    weight: Function | None = None


def minimax(basis: Array, target: Array) -> Array:
    """Minimises the greatest residual by Lawson's reweighted least squares."""
    emphasis = np.ones(len(target))
    for _ in range(200):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return np.asarray(solution, dtype=np.float64)


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """Rounds one coefficient at a time to f32 and refits the rest. Also returns the error."""
    low, high = fit.interval
    points = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(600) + 0.5) * math.pi / 600)
    values = np.array([fit.function(x) for x in points])
    weights = np.array([fit.weight(x) for x in points]) if fit.weight else 1 / np.abs(values)
    basis = np.vander(points, fit.terms, increasing=True) * weights[:, None]
    residual = values * weights
    coefficients = []
    for term in range(fit.terms):
        fixed = fit.constant if term == 0 else None
        rounded = np.float32(minimax(basis[:, term:], residual)[0] if fixed is None else fixed)
        coefficients.append(rounded)
        residual -= basis[:, term] * float(rounded)
    return coefficients, float(np.abs(residual).max())


def over_x(function: Function) -> Function:
    return lambda x: function(x) / x


def odd_part(function: Function) -> Function:
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


def log2_tail(square: float) -> float:
    return 2 / LN_2 * sum(square**k / (2 * k + 3) for k in range(20))


def scaled_erfc(t: float) -> float:
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def erf_weight(x: float) -> float:
    return max(math.erfc(x), 1e-6) * LN_2 * x / math.erf(x)


OCTAVE = (-0.3467, 0.3467)
HALF = (-0.5001, 0.5001)
MANTISSA = (math.sqrt(0.5) - 1, math.sqrt(2) - 1)

FITS = [
    Fit("exp", "e^x", math.exp, OCTAVE, 6, 1),
    Fit("exp2", "2^x", lambda x: 2**x, HALF, 7, 1),
    Fit("exp_m1", "(e^x - 1) / x", over_x(math.expm1), OCTAVE, 6, 1),
    Fit(
        "half_exp_m1",
        "(e^2x - 1) / 2x",
        lambda x: math.expm1(2 * x) / (2 * x),
        (-0.1734, 0.1734),
        6,
        1,
    ),
    Fit("exp2_m1", "(2^x - 1) / x", over_x(lambda x: math.expm1(x * LN_2)), HALF, 6),
    Fit("ln", "ln(1 + x) / x", over_x(math.log1p), MANTISSA, 9, 1),
    Fit("ln_to_two", "ln(1 + x) / x", over_x(math.log1p), (0, 1), 9, 1),
    Fit("log2", "log2(1 + x) / x", over_x(lambda x: math.log2(1 + x)), MANTISSA, 9),
    Fit("log10", "log10(1 + x) / x", over_x(lambda x: math.log10(1 + x)), MANTISSA, 9),
    Fit(
        "log2_tail",
        "(log2((1 + s) / (1 - s)) - 2s / ln 2) / s³ of x = s²",
        log2_tail,
        (0, 0.0295),
        4,
    ),
    Fit(
        "erf",
        "log2(erfc x) / x",
        over_x(lambda x: math.log2(math.erfc(x))),
        (0, 4),
        9,
        None,
        erf_weight,
    ),
    Fit("erfc", "erfc(a) e^(a²) / x of x = 2 / (2 + a)", scaled_erfc, (0.16, 1), 11),
    Fit("sin", "sin(r) / r of x = r²", odd_part(math.sin), (0, 2.56), 5, 1),
    Fit("tan", "tan(r) / r of x = r²", odd_part(math.tan), (0, 0.64), 8, 1),
    Fit("asin", "asin(r) / r of x = r²", odd_part(math.asin), (0, 0.25), 6, 1),
    Fit("atan", "atan(r) / r of x = r²", odd_part(math.atan), (0, 1), 9, 1),
]

HEADER = """\
//! Minimax polynomials with f32 coefficients, written by `scripts/fit_polynomials.py`.

// Some coefficients are close to well-known constants, but are fitted.
#![allow(clippy::approx_constant)]

use super::horner;
use crate::simd::{Lane, Simd, V};"""


def main() -> None:
    print(HEADER)
    for fit in FITS:
        coefficients, error = solve(fit)
        low, high = fit.interval
        print(f"\n/// `{fit.formula}` on `{low:.4g}..={high:.4g}`, within {error:.1e}.")
        print("#[inline(always)]")
        print(f"pub fn {fit.name}<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {{")
        body = f"horner!(x; {', '.join(f'{c!s}f32' for c in coefficients)})"
        print(textwrap.fill(body, 100, initial_indent=" " * 4, subsequent_indent=" " * 8))
        print("}")


if __name__ == "__main__":
    main()
