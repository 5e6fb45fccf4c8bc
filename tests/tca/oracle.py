"""The paper's model, literally: one dense joint Gaussian over (y, z, x) for each transformation."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, multivariate_t


def matrices(transforms):
    """Return Γ as (L, N, M), column by column."""
    units = np.eye(np.prod(transforms.latent_shape)).reshape(-1, *transforms.latent_shape)
    return np.stack([np.reshape(transforms.apply(u), (len(transforms), -1)) for u in units], -1)


def condition(model, images):
    """Return log p(x, l), E[(y, z) | x, l] and Cov[(y, z) | x, l]."""
    mean, phi = (np.asarray(a, float).ravel() for a in (model.mean, model.latent_var))
    rank, shape = model.rank, model.transforms.shape
    loadings = np.asarray(model.loadings, float).reshape(rank, mean.size).T
    seen = np.ones(shape, bool).ravel() if model.mask is None else np.ravel(model.mask)
    psi = np.broadcast_to(np.asarray(model.noise_var, float), shape).ravel()[seen]
    x = np.asarray(images, float).reshape(len(images), -1)[:, seen]
    prior_mean = np.r_[np.zeros(rank), mean]
    prior = np.block([[np.eye(rank), loadings.T], [loadings, loadings @ loadings.T + np.diag(phi)]])

    results = []
    for gamma, log_prior in zip(matrices(model.transforms)[:, seen], model.log_prior, strict=True):
        observe = np.c_[np.zeros((len(gamma), rank)), gamma]
        covariance = observe @ prior @ observe.T + np.diag(psi)
        if ((gamma > 0) & (gamma < 1)).any():  # then the variance map is warped like the image
            covariance += np.diag(gamma @ phi) - (gamma * phi) @ gamma.T
        gain = prior @ observe.T @ np.linalg.inv(covariance)
        results.append(
            (
                float(log_prior) + multivariate_normal(gamma @ mean, covariance).logpdf(x),
                prior_mean + (x - gamma @ mean) @ gain.T,
                prior - gain @ observe @ prior,
            )
        )
    log_joint, means, covariances = zip(*results, strict=True)
    return np.stack(log_joint, 1), np.stack(means, 1), np.stack(covariances)


def student_log_joint(model, images):
    """Return log p(x, l) with a gain, a level and a noise scale, for sets that copy pixels."""
    mean, nuisance = np.asarray(model.mean, float).ravel(), model.nuisance
    loadings = np.asarray(model.loadings, float).reshape(model.rank, -1).T
    psi = np.broadcast_to(model.noise_var, model.transforms.shape).ravel()
    x, results = np.asarray(images, float).reshape(len(images), -1), []
    for gamma, log_prior in zip(matrices(model.transforms), model.log_prior, strict=True):
        bright = np.c_[gamma @ mean, np.ones(len(gamma))] @ np.asarray(nuisance.brightness, float)
        columns = np.c_[gamma @ loadings, bright]
        shape = columns @ columns.T + np.diag(gamma @ np.ravel(model.latent_var) + psi)
        law = multivariate_t(gamma @ mean + np.ravel(model.background), shape, float(nuisance.dof))
        results.append(float(log_prior) + law.logpdf(x))
    return np.stack(results, 1)


def em_step(model, images):
    """Return the parameters that jointly maximize the expected complete log-likelihood."""
    log_joint, means, covariances = condition(model, images)
    weights = np.exp(log_joint - logsumexp(log_joint, 1, keepdims=True)) / len(images)
    rank, gammas, shares = model.rank, matrices(model.transforms), weights.sum(0)

    # Second moments of (1, y, z), and the regression of z on (1, y).
    points = np.concatenate([np.ones((*weights.shape, 1)), means], -1)
    moments = np.einsum("tl,tli,tlj->ij", weights, points, points)
    moments[1:, 1:] += np.einsum("l,lij->ij", shares, covariances)
    inputs, cross = moments[: rank + 1, : rank + 1], moments[rank + 1 :, : rank + 1]
    fitted = cross @ np.linalg.inv(inputs)
    latent_var = np.diag(moments[rank + 1 :, rank + 1 :] - fitted @ cross.T)

    x = np.asarray(images, float).reshape(len(images), 1, -1)
    errors = x - np.einsum("lnm,tlm->tln", gammas, means[..., rank:])
    noise_var = np.einsum("tl,tln->n", weights, errors**2)
    noise_var += np.einsum("l,lni,lij,lnj->n", shares, gammas, covariances[:, rank:, rank:], gammas)
    latent_shape = model.transforms.latent_shape
    return {
        "mean": fitted[:, 0].reshape(latent_shape),
        "loadings": fitted[:, 1:].T.reshape(rank, *latent_shape),
        "latent_var": latent_var.reshape(latent_shape),
        "noise_var": noise_var.reshape(images.shape[1:])
        if model.noise_var.ndim
        else noise_var.mean(),
        "log_prior": np.log(shares),
    }
