"""ePCA leaves an AnnData as scanpy's PCA would."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jcomp
from jcomp import epca, families

rng = np.random.default_rng(0)
GROUP = np.arange(60) % 2
DEPTH = rng.uniform(0.5, 2, 60)
COUNTS = rng.poisson(DEPTH[:, None] * (5 + 3 * np.outer(2 * GROUP - 1, np.sin(np.arange(36)))))


@pytest.fixture
def adata():
    return anndata.AnnData(COUNTS.astype(np.float32))


def test_the_slots_of_a_pca_are_filled_and_survive_a_file(adata, tmp_path):
    model, _ = jcomp.anndata.epca(adata, rank=2)
    adata.write_h5ad(tmp_path / "a.h5ad")
    saved = anndata.read_h5ad(tmp_path / "a.h5ad")
    scores, loadings = saved.obsm["X_pca"], saved.varm["PCs"]
    np.testing.assert_array_equal(saved.X, COUNTS)
    np.testing.assert_array_equal(scores, epca.scores(model, COUNTS, in_sample=True))
    np.testing.assert_allclose(loadings.T @ loadings, np.eye(2), atol=1e-4)

    sizes = COUNTS.sum(1, keepdims=True) / COUNTS.sum(1).mean()
    whitened = (COUNTS / sizes - np.asarray(model.mean)) / np.sqrt(model.mean)
    assert np.corrcoef(whitened @ loadings[:, 0], scores[:, 0])[0, 1] > 0.99
    assert abs(np.corrcoef(GROUP, scores[:, 0])[0, 1]) > 0.95
    assert saved.uns["pca"]["variance"][0] == pytest.approx(scores[:, 0].var(), rel=0.2)
    share = scores[:, 0].var() / whitened.var(0).sum()
    assert saved.uns["pca"]["variance_ratio"][0] == pytest.approx(share, rel=0.2)


def test_a_layer_and_a_key_leave_an_earlier_pca_alone(adata):
    adata.layers["counts"], adata.X = adata.X, np.log1p(adata.X)
    adata.obsm["X_pca"] = np.ones((60, 3))
    model, _ = jcomp.anndata.epca(adata, rank=2, layer="counts", key_added="epca")
    np.testing.assert_allclose(model.mean, COUNTS.mean(0), rtol=1e-5)
    assert (set(adata.obsm), set(adata.varm), set(adata.uns)) == (
        {"X_pca", "epca"},
        {"epca"},
        {"epca"},
    )
    np.testing.assert_array_equal(adata.obsm["X_pca"], np.ones((60, 3)))


@pytest.mark.slow
def test_columns_give_the_genes_and_the_sizes(adata):
    adata.var["highly_variable"] = chosen = np.arange(36) < 20
    adata.obs["depth"] = DEPTH
    model, _ = jcomp.anndata.epca(adata, rank=2, size_factors="depth")
    expected, _ = epca.fit(COUNTS, families.Poisson(), 2, size_factors=DEPTH, mask=chosen)
    np.testing.assert_array_equal(model.components, expected.components)
    np.testing.assert_array_equal(adata.varm["PCs"].any(axis=1), chosen)
    jcomp.anndata.epca(adata, rank=2, mask_var=None)
    assert adata.varm["PCs"].all()


@pytest.mark.slow
def test_a_sparse_file_is_fitted_without_loading_it(adata, tmp_path):
    anndata.AnnData(sparse.csr_matrix(adata.X)).write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for each in (adata, backed):
        jcomp.anndata.epca(each, rank=2)
    backed.file.close()
    np.testing.assert_allclose(backed.obsm["X_pca"][:, 0], adata.obsm["X_pca"][:, 0], atol=1e-2)


@pytest.mark.slow
def test_noise_alone_does_not_replace_an_earlier_pca():
    noise = np.random.default_rng(1).poisson(5, COUNTS.shape)
    adata = anndata.AnnData(noise, obsm={"X_pca": np.ones((60, 3))})
    with pytest.raises(ValueError, match="No component stands above the noise"):
        jcomp.anndata.epca(adata)
    assert adata.obsm["X_pca"].shape == (60, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "counts"}, "no layer 'counts'"),
        ({"mask_var": "kept"}, "var has no column 'kept'"),
        ({"size_factors": "depth"}, "obs has no column 'depth'"),
        ({"family": families.Binomial(2)}, "cannot be above"),
    ],
)
def test_a_refusal_changes_nothing(adata, options, message):
    with pytest.raises(ValueError, match=message):
        jcomp.anndata.epca(adata, **options)
    assert [*adata.obsm, *adata.varm, *adata.uns] == []


def test_glm_keeps_the_batch_out_of_the_scores(tmp_path):
    rng, batch = np.random.default_rng(1), np.arange(60) // 30
    adata = anndata.AnnData(rng.binomial(COUNTS, rng.uniform(0.2, 1, (2, 36))[batch]))
    adata.obs["lane"] = np.array(["a", "b"])[batch]
    model, _ = jcomp.anndata.glm(adata, 1, batch_key="lane")
    adata.write_h5ad(tmp_path / "a.h5ad")
    saved = anndata.read_h5ad(tmp_path / "a.h5ad")
    along_group, along_batch = abs(np.corrcoef([saved.obsm["X_pca"][:, 0], GROUP, batch])[0, 1:])
    assert along_group > 0.9
    assert along_batch < 0.1
    np.testing.assert_array_equal(saved.varm["PCs"].T, model.components)
    assert (model.levels, saved.uns["pca"]["params"]["batch_key"]) == (("a", "b"), "lane")
    with pytest.raises(ValueError, match="no column 'batch', only"):
        jcomp.anndata.glm(adata, 1, batch_key="batch")


def normalized(form=np.asarray):
    """Return what scanpy's usual steps leave: logarithms of some genes, and all counts in raw."""
    adata = anndata.AnnData(form(np.log1p(COUNTS)))
    adata.raw = anndata.AnnData(form(COUNTS))
    return adata


def test_counts_come_from_raw_once_x_is_normalized():
    adata = normalized()[:, np.arange(36)[:5:-1]].copy()
    for layer in None, "raw":
        model, _ = jcomp.anndata.epca(adata, rank=2, layer=layer, size_factors=None)
        np.testing.assert_allclose(model.mean, COUNTS.mean(0)[:5:-1], rtol=1e-5)
        assert (adata.varm["PCs"].shape, adata.uns["pca"]["params"]["layer"]) == ((30, 2), "raw")
    with pytest.warns(UserWarning, match="does not fit"):
        model, _ = jcomp.anndata.epca(adata, rank=2, layer="X", size_factors=None)
    np.testing.assert_allclose(model.mean, adata.X.mean(0), rtol=1e-5)
    adata.var_names = [f"other{k}" for k in range(30)]
    with pytest.raises(ValueError, match="lack some of adata's genes"):
        jcomp.anndata.epca(adata, rank=2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("cells", [None, slice(10, None), np.arange(60)[:9:-1]])
def test_a_backed_file_and_its_subsets(tmp_path, form, cells):
    normalized(form)[:, :30].copy().write_h5ad(tmp_path / "a.h5ad")
    whole = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    adata = whole if cells is None else whole[cells]
    counts = COUNTS[slice(None) if cells is None else cells, :30]
    model, _ = jcomp.anndata.epca(adata, rank=2, size_factors=None)
    np.testing.assert_allclose(model.mean, counts.mean(0), rtol=1e-5)
    expected = epca.scores(model, counts, in_sample=True)
    np.testing.assert_allclose(adata.obsm["X_pca"], expected, atol=1e-3)
    assert (adata.X.shape, whole.X.shape, whole.isbacked) == (counts.shape, (60, 30), True)


@pytest.mark.parametrize("flags", [[True, False, None], ["True", "False", None]])
def test_categorical_columns(adata, flags):
    adata.var["highly_variable"] = pd.Categorical(np.repeat(flags, [30, 3, 3]))
    adata.obs["depth"] = pd.Categorical(sizes := DEPTH.round(1))
    model, _ = jcomp.anndata.epca(adata, rank=2, size_factors="depth")
    expected, _ = epca.fit(
        COUNTS, families.Poisson(), 2, size_factors=sizes, mask=np.arange(36) < 30
    )
    np.testing.assert_array_equal(model.components, expected.components)


def test_genotypes_are_not_sized_by_their_totals():
    adata = anndata.AnnData(np.random.default_rng(0).binomial(2, COUNTS.clip(2, 8) / 10) * 1.0)
    model, _ = jcomp.anndata.epca(adata, families.Binomial(2), 2)
    assert model.size_factors == "none"
