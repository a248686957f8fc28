"""Fits the coefficients in src/formulas, and prints them with their approximation error.

Run it as `./dev python tools/fit_formulas.py`. Coefficients are listed from the constant term up.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

Real = Any  # mpmath has no type information
mp.mp.dps = 60


@dataclass(frozen=True)
class Problem:
    """Approximates `value` by N(x) / D(x) with D(0) = 1, minimising the largest weighted error."""

    name: str
    value: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[float, float]
    degrees: tuple[int, int]
    single: bool


def rounded(value: Real, single: bool) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0] if single else value)


def evaluate(coefficients: list[Real], x: Real) -> Real:
    return mp.polyval(coefficients[::-1], x)


def fit(problem: Problem, rounds: int = 12) -> tuple[list[Real], list[Real], Real]:
    """Lawson's reweighted least squares. One coefficient at a time is rounded and the others are
    fitted again, so that they make up for its rounding."""
    low, high = problem.interval
    top, bottom = problem.degrees
    count = 8 * (top + bottom + 2)
    nodes = [(1 - mp.cos(mp.pi * (i + 0.5) / count)) / 2 for i in range(count)]
    # A rational function bends most near 0.
    xs = [low + (high - low) * (node**2 if bottom else node) for node in nodes]
    values = [problem.value(x) for x in xs]
    weights = [problem.weight(x) for x in xs]
    basis = [
        [x**k for k in range(top + 1)] + [-y * x**k for k in range(1, bottom + 1)]
        for x, y in zip(xs, values, strict=True)
    ]
    emphasis = [mp.mpf(1)] * count
    denominators = [mp.mpf(1)] * count
    fixed: dict[int, Real] = {}
    solution: dict[int, Real] = {}
    order = sorted(range(top + bottom + 1), key=lambda k: k if k <= top else k - top)
    for next_fixed in order:
        free = [k for k in order if k not in fixed]
        for _ in range(rounds if not fixed else 2):
            scales = [
                mp.sqrt(e) * w / d for e, w, d in zip(emphasis, weights, denominators, strict=True)
            ]
            rows = [[s * row[k] for k in free] for s, row in zip(scales, basis, strict=True)]
            rests = [
                s * (y - sum(row[k] * c for k, c in fixed.items()))
                for s, y, row in zip(scales, values, basis, strict=True)
            ]
            fitted = mp.qr_solve(mp.matrix(rows), mp.matrix(rests))[0]
            solution = fixed | dict(zip(free, fitted, strict=True))
            numerator = [solution[k] for k in range(top + 1)]
            denominator = [1] + [solution[top + k] for k in range(1, bottom + 1)]
            denominators = [evaluate(denominator, x) for x in xs]
            errors = [
                abs(w * (evaluate(numerator, x) / d - y))
                for x, y, w, d in zip(xs, values, weights, denominators, strict=True)
            ]
            emphasis = [e * (r / max(errors) + 0.01) for e, r in zip(emphasis, errors, strict=True)]
        fixed[next_fixed] = mp.mpf(rounded(solution[next_fixed], problem.single))
    return numerator, denominator, max(errors)


def atanh_series(z: Real) -> Real:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def tail_denominator(a: Real) -> Real:
    """exp(-a^2 / 2) over the normal distribution's tail beyond a."""
    return 2 * mp.exp(-a * a / 2) / mp.erfc(a / mp.sqrt(2))


def problems(single: bool) -> list[Problem]:
    sqrt_two_pi = rounded(mp.sqrt(2 * mp.pi), single)
    quick_exp = Problem(
        "exp(r) = 1 + r + r^2 N(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        (-0.3467, 0.3467),
        (3, 0),
        single,
    )
    return [
        *([quick_exp] if single else []),
        Problem(
            "expm1(r) = r + r^2 N(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / abs(mp.expm1(r)),
            (-0.3467, 0.3467),
            (4 if single else 10, 0),
            single,
        ),
        Problem(
            "2 atanh(s) = 2 s + s z N(z), z = s^2",
            atanh_series,
            lambda z: z / 2,
            (0, 0.02944),
            (2 if single else 6, 0),
            single,
        ),
        Problem(
            "the same, for s up to 1/3",
            atanh_series,
            lambda z: z / 2,
            (0, 1 / 9),
            (3 if single else 9, 0),
            single,
        ),
        Problem(
            "tail denominator = sqrt(2 pi) a + 2 - a N(a) / D(a)",
            lambda a: sqrt_two_pi - (tail_denominator(a) - 2) / a,
            lambda a: a / tail_denominator(a),
            (0, 13.5 if single else 38.0),
            (3, 4) if single else (8, 9),
            single,
        ),
    ]


def main() -> None:
    for single in (True, False):
        for problem in problems(single):
            numerator, denominator, error = fit(problem)
            print(
                f"{'f32' if single else 'f64'}: {problem.name}; relative error {float(error):.2g}"
            )
            for name, part in (("N", numerator), ("D", denominator)):
                if len(part) > 1:
                    digits = [f"{rounded(c, single):.{9 if single else 17}g}" for c in part]
                    print(f"  {name}: {', '.join(digits)}")


if __name__ == "__main__":
    main()
