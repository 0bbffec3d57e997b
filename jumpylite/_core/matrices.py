"""Host versions of the functions on matrices that differ from NumPy's, or that it may lack."""

import functools
from typing import Any

import numpy as np
from numpy import linalg, ndarray

from jumpylite._core.dispatch import host_version

_linalg = functools.partial(host_version, module="numpy.linalg")


def _hermitian(a: ndarray, symmetrize: bool) -> ndarray:
    return (a + a.mT.conj()) / 2 if symmetrize else a


@_linalg("cholesky")
def _cholesky(a: ndarray, upper: bool = False, symmetrize_input: bool = True) -> ndarray:
    return linalg.cholesky(_hermitian(a, symmetrize_input), upper=upper)


@_linalg("eigh")
def _eigh(a: ndarray, UPLO: Any = "L", symmetrize_input: bool = True) -> Any:
    return linalg.eigh(_hermitian(a, symmetrize_input), UPLO)


@_linalg("eigvalsh")
def _eigvalsh(a: ndarray, UPLO: Any = "L", symmetrize_input: bool = True) -> ndarray:
    return linalg.eigvalsh(_hermitian(a, symmetrize_input), UPLO or "L")


@_linalg("eig")
def _eig(a: ndarray) -> Any:
    result: Any = linalg.eig(a)
    return result._make(x.astype(complex) for x in result)


@_linalg("eigvals")
def _eigvals(a: ndarray) -> ndarray:
    return linalg.eigvals(a).astype(complex)


@_linalg("lstsq")
def _lstsq(a: ndarray, b: ndarray, rcond: Any = None, numpy_resid: bool = False) -> Any:
    rcond = np.finfo(a.dtype).eps * max(a.shape) if rcond is None else rcond
    x, residuals, rank, singular = linalg.lstsq(a, b, rcond)
    if not numpy_resid:
        residuals = np.atleast_1d(np.sum(abs(b - a @ x) ** 2, 0))
    return x, residuals, int(rank), singular


@_linalg("matrix_rank")
def _matrix_rank(M: ndarray, rtol: Any = None, hermitian: bool = False, tol: Any = None) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank takes tol or rtol, which mean the same. Pass only one.")
    # Despite its name, JAX does not scale `rtol` by the largest singular value.
    return np.asarray(linalg.matrix_rank(M, rtol if tol is None else tol, hermitian), int)


@_linalg("pinv")
def _pinv(a: ndarray, rtol: Any = None, hermitian: bool = False, rcond: Any = None) -> ndarray:
    rtol = rcond if rtol is None else rtol
    rtol = 10 * max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return linalg.pinv(a, rtol, hermitian)


@_linalg("vector_norm")
def _vector_norm(x: ndarray, ord: Any = 2, **options: Any) -> ndarray:
    out = linalg.vector_norm(x, ord=ord, **options)
    if x.dtype.kind in "fc" or ord not in (1, np.inf, -np.inf):
        return out
    return out.astype(np.sum(x).dtype if ord == 1 else x.dtype)


# NumPy has these two from 2.2 on.
@host_version("matvec")
def _matvec(x1: ndarray, x2: ndarray) -> ndarray:
    """Multiply each matrix `(..., m, n)` by its vector `(..., n)`."""
    _check_ranks("matvec", x1, x2)
    return np.matmul(x1, x2[..., None])[..., 0]


@host_version("vecmat")
def _vecmat(x1: ndarray, x2: ndarray) -> ndarray:
    """Multiply the conjugate of each vector `(..., m)` by its matrix `(..., m, n)`."""
    _check_ranks("vecmat", x2, x1)
    return np.matmul(x1.conj()[..., None, :], x2)[..., 0, :]


def _check_ranks(name: str, matrix: ndarray, vector: ndarray) -> None:
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError(
            f"{name} takes a matrix with at least two axes and a vector with at least one, got "
            f"the shapes {matrix.shape} and {vector.shape}."
        )
