"""The computations that take most of the solvers' time."""

from collections.abc import Callable

import torch
from torch import Tensor

from labgi_models.compute import stop_if_cancelled

STRIP_ROWS = 128  # of a Gram matrix at a time


def gram_matrix(rows: Tensor) -> Tensor:
    """rows @ rows.T. On a processor, only the strips on one side of the diagonal are computed."""
    count = len(rows)
    if rows.device.type != "cpu" or count < 2 * STRIP_ROWS:
        return rows @ rows.T
    result, size = rows.new_empty(count, count), max(STRIP_ROWS, count // 8)
    for start in range(0, count, size):
        stop_if_cancelled()
        stop = start + size
        strip = rows[start:stop] @ rows[:stop].T
        result[start:stop, :stop], result[:start, start:stop] = strip, strip[:, :start].T
    return result


def eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    try:
        values, vectors = torch.linalg.eigh(matrix)
    except RuntimeError:  # in float32, LAPACK can fail to converge on many equal eigenvalues
        values, vectors = torch.linalg.eigh(matrix.double())
    return values.to(matrix.dtype), vectors.to(matrix.dtype)


def cholesky_factor(matrix: Tensor, ridge: float) -> Tensor:
    """The float64 Cholesky factor of matrix + ridge. The ridge grows until it covers float32's rounding."""
    for power in range(12):
        stop_if_cancelled()
        shifted = matrix.to(torch.float64, copy=True)
        shifted.diagonal().add_(ridge * 10**power)
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(shifted)
        if not failed:
            break
    return factor


def cholesky_solve(factor: Tensor, rows: Tensor, leading: Tensor | int = 1) -> Tensor:
    """Float32 solutions for each row. Where a row of `leading` ends in zeros, those unknowns are left out."""
    # Two triangular solves, since torch's cholesky_solve copies the factor on every call.
    half = torch.linalg.solve_triangular(factor, rows.double().T, upper=False).T * leading
    solved: Tensor = torch.linalg.solve_triangular(factor.T, half.T, upper=True)
    return solved.T.float()


def conjugate_gradients(
    times_matrix: Callable[[Tensor], Tensor],
    right: Tensor,
    scale: Tensor,
    iterations: int,
    tolerance: float,
    guess: Tensor | None = None,
) -> Tensor:
    """Solve Ax = b for each row b of `right`, with the diagonal preconditioner `scale` ≈ 1 / diag A.

    It stops once every residual's energy has fallen to `tolerance` of its start. A `guess` gives the first
    direction.
    """

    def dot(first: Tensor, second: Tensor) -> Tensor:
        result: Tensor = torch.linalg.vecdot(first, second)[:, None]
        return result

    solution, residual = torch.zeros_like(right), right
    if guess is not None:
        product = times_matrix(guess)
        length = dot(guess, right) / dot(guess, product).clamp_min(1e-30)
        solution, residual = length * guess, right - length * product
    direction = residual * scale
    energy, enough = dot(residual, direction), tolerance * dot(right, right * scale)
    for _ in range(iterations):
        stop_if_cancelled()
        if (energy <= enough).all():
            break
        product = times_matrix(direction)
        length = energy / dot(direction, product).clamp_min(1e-30)
        solution, residual = solution.addcmul(length, direction), residual.addcmul(length, product, value=-1)
        scaled = residual * scale
        previous, energy = energy, dot(residual, scaled)
        direction = scaled.addcmul_(energy / previous.clamp_min(1e-30), direction)
    return solution
