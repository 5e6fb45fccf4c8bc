"""Numerical building blocks of the methods. Internal: these names may change."""

from .decompositions import eigh, right_singular
from .eigenpairs import top_eigenpairs
from .elementary import einsum, largest, matmul, positive_peak, safe_divide, safe_sqrt
from .iterative import conjugate_gradients, solve_iteratively
from .lanczos import Eigenpairs, block_width
from .matrices import Dense, Matrix, Sparse
from .spd import inverse_cholesky, orthonormalize, solve_spd

__all__ = [
    "Dense",
    "Eigenpairs",
    "Matrix",
    "Sparse",
    "block_width",
    "conjugate_gradients",
    "eigh",
    "einsum",
    "inverse_cholesky",
    "largest",
    "matmul",
    "orthonormalize",
    "positive_peak",
    "right_singular",
    "safe_divide",
    "safe_sqrt",
    "solve_iteratively",
    "solve_spd",
    "top_eigenpairs",
]
