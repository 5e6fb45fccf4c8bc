"""Finite sets of transformations, each a linear map from a latent image to an observed one.

Conventions, for all sets:

- Axes are array axes: (row, column) for an image.
- A transformation moves the content at latent position u to A u + t, with both positions
  measured from the center of their image, `(size - 1) / 2`.
- Offsets t have the sign of `numpy.roll`. Angles are in degrees, with the sense of `numpy.rot90`
  and `scipy.ndimage.rotate`.
- `boundary="pad"` makes the latent image just large enough that every observed pixel has a
  source. `"wrap"` is cyclic. `"zero"` fills with zeros.
"""

from .builders import affine, flips, identity, rotations, scalings, shears, shifts, warps
from .compose import product
from .functions import from_function
from .matrices import from_matrices
from .sections import slices
from .sets import Transforms

__all__ = [
    "Transforms",
    "affine",
    "flips",
    "from_function",
    "from_matrices",
    "identity",
    "product",
    "rotations",
    "scalings",
    "shears",
    "shifts",
    "slices",
    "warps",
]
