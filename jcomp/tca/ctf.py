"""The contrast transfer function of an electron microscope, in RELION's conventions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import PyTree


class CTF(PyTree):
    """Each particle's contrast transfer function, for `transfer=`.

    At the spatial frequency k in the direction θ from the x axis, for the wavelength λ, it is

        scale · exp(−b_factor k² / 4) · sin(π λ Δ k² − π Cs λ³ k⁴ / 2 + phase_shift + asin Q)
        Δ = defocus_u cos²(θ − defocus_angle) + defocus_v sin²(θ − defocus_angle)

    Each field has one value for each particle, or one for all.

    Attributes:
        defocus_u: In Å, positive for underfocus.
        defocus_v: The same at a right angle.
        defocus_angle: In degrees.
        pixel_size: In Å.
        voltage: In kV.
        spherical_aberration: Cs, in mm.
        amplitude_contrast: Q, as a fraction.
        phase_shift: Of a phase plate, in degrees.
        b_factor: In Å².
        scale: A factor on the whole.
        phase_flipped: Whether the images have been multiplied by its sign already.

    Examples:
        >>> from jcomp import tca
        >>> microscope = dict(voltage=300, spherical_aberration=2.7, amplitude_contrast=0.1)
        >>> ctf = tca.CTF(defocus_u=[1e4, 2e4], defocus_v=[1e4, 2e4], pixel_size=5, **microscope)
        >>> ctf((64, 64)).shape, round(float(ctf((64, 64))[0, 0, 0]), 3)
        ((2, 64, 64), 0.1)
    """

    defocus_u: Any
    defocus_v: Any
    defocus_angle: Any = 0.0
    pixel_size: Any
    voltage: Any
    spherical_aberration: Any
    amplitude_contrast: Any
    phase_shift: Any = 0.0
    b_factor: Any = 0.0
    scale: Any = 1.0
    phase_flipped: Any = False

    def __post_init__(self) -> None:
        values = jnp.broadcast_arrays(
            *(jnp.atleast_1d(jnp.asarray(x)) for x in vars(self).values())
        )
        vars(self).update(zip(list(vars(self)), values, strict=True))

    def __call__(self, shape: tuple[int, ...]) -> Float[Array, "n y x"]:
        """Return the gains on images of this shape, in the order of `numpy.fft.fft2`."""
        if len(shape) != 2:
            raise ValueError(f"A CTF acts on images with two axes, not of shape {shape}.")
        own = self._assemble({name: 1.0 * x[:, None, None] for name, x in vars(self).items()})
        y, x = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
        waves, directions = jnp.asarray([[x**2 + y**2], [np.arctan2(y, x)]], own.defocus_u.dtype)
        squares, volts = waves / own.pixel_size**2, 1e3 * own.voltage
        wavelength = 12.2643247 / jnp.sqrt(volts * (1 + 0.978466e-6 * volts))  # relativistic
        along = jnp.cos(directions - jnp.radians(own.defocus_angle)) ** 2
        defocus = own.defocus_v + (own.defocus_u - own.defocus_v) * along
        aberration = 1e7 * own.spherical_aberration * wavelength**2 * squares / 2
        phase = jnp.pi * wavelength * squares * (defocus - aberration)
        gains = jnp.sin(phase + jnp.radians(own.phase_shift) + jnp.arcsin(own.amplitude_contrast))
        gains = jnp.where(own.phase_flipped > 0, abs(gains), gains)
        return own.scale * jnp.exp(-own.b_factor * squares / 4) * gains
