"""Run by the tests in a fresh process: `worker.py OUT MODE [ADDRESS INDEX]`."""

import os
import signal
import sys

import jax
import numpy as np


def sharded(rows, feed):
    """Fit with `mesh=`, as the manual's recipe for several machines makes it."""
    from tests.scale import cases

    mesh = jax.sharding.Mesh(jax.devices(), ("samples",))
    with jax.set_mesh(mesh):
        return {
            name: fit(getattr(cases, feed), rows, mesh=mesh) for name, fit in cases.FITS.items()
        }


def global_array():
    """Fit one array that lies on both processes' devices. Its last sample only pads it."""
    from tests.scale import cases

    split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("samples",)), jax.P("samples"))
    counts, sizes, weights = (
        jax.make_array_from_callback(whole.shape, split, whole.__getitem__)
        for whole in map(
            np.float32,
            (np.r_[cases.COUNTS, cases.COUNTS[:1]], np.r_[cases.SIZES, 1], np.arange(204) < 203),
        )
    )
    model, _ = cases.epca.fit(
        counts, cases.POISSON, 2, size_factors=sizes, weights=weights, tol=1e-5
    )
    assert cases.epca.scores(model, counts, size_factors=sizes).sharding.is_equivalent_to(split, 2)
    return {
        "given_sizes global": np.asarray(model.components) * np.asarray(model.variances)[:, None]
    }


def killed(out):
    import jcomp
    from tests.scale import cases

    def checkpoint(progress):
        jcomp.save(out, progress)
        if (progress.restart, progress.step) == (1, 3):
            os.kill(os.getpid(), signal.SIGKILL)

    jcomp.tca.fit(cases.IMAGES, cases.SHIFTS, 2, steps=6, tol=0, callback=checkpoint)


if __name__ == "__main__":
    out, mode, *cluster = sys.argv[1:]
    if mode == "killed":
        killed(out)
    elif not cluster:
        jax.config.update("jax_num_cpu_devices", 4)
        np.savez(out, **sharded(np.s_[:], "whole"))
    else:
        jax.config.update("jax_num_cpu_devices", 2)
        address, index = cluster[0], int(cluster[1])
        jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
        # Unequal shares; one process holds an array and the other streams.
        results = sharded([np.s_[:98], np.s_[98:]][index], ["whole", "in_batches"][index])
        np.savez(out, **results, **global_array())
