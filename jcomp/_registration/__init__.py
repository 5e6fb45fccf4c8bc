"""The steps of `tca.register`, for movies and spectra whose range of shifts is not known.

`search` finds shifts of any size in Fourier space, and `refine` makes them exact; both alternate
`shifts` and `reference`. For spectra, `warps` takes the place of `refine`. Then `components` looks
at what still varies, and `halves` measures the result.
"""
