"""10x and other named matrices, AnnData, Loom and PLINK files."""

import gzip

import anndata
import bed_reader
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from jcomp import io
from tests.io.helpers import COUNTS, assert_reads, assert_reads_and_streams, assert_refused, warns

CELLS = tuple(f"cell{i}" for i in range(7))
IDS = tuple(f"ENSG{i}" for i in range(5))
SYMBOLS = ("CD4", "NA", "TBCE", "TBCE", "CD19")
GENES = ("Gene Expression",) * 5
MIXED = (*GENES[:3], "Antibody Capture", "Antibody Capture")


def write_10x_folder(folder, kinds=GENES, prefix=""):
    folder.mkdir(exist_ok=True)
    scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_array(COUNTS.T))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
    features = "\n".join(map("\t".join, zip(IDS, SYMBOLS, kinds, strict=True)))
    (folder / f"{prefix}features.tsv.gz").write_bytes(gzip.compress(features.encode()))
    return folder


def write_10x_hdf5(path, kinds=GENES):
    matrix = sparse.csc_array(COUNTS.T)
    with h5py.File(path, "w") as file:
        for key in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{key}"] = getattr(matrix, key)
        file["matrix/barcodes"] = np.array(CELLS, "S")
        for key, names in {"id": IDS, "name": SYMBOLS, "feature_type": kinds}.items():
            file[f"matrix/features/{key}"] = np.array(names, "S")
    return path


def test_10x_cells_are_samples_and_identifiers_are_names(tmp_path):
    folder = write_10x_folder(tmp_path / "hg19", prefix="GSM1_")
    for data in (
        assert_reads(folder, COUNTS),
        assert_reads(folder / "GSM1_matrix.mtx", COUNTS),
        assert_reads_and_streams(write_10x_hdf5(tmp_path / "a.h5"), COUNTS),
    ):
        assert isinstance(data.values, sparse.csr_array)
        assert (data.sample_names, data.feature_names, data.feature_labels) == (CELLS, IDS, SYMBOLS)


def test_10x_genomes_need_a_choice(tmp_path):
    write_10x_folder(tmp_path / "hg19")
    assert_reads(tmp_path, COUNTS)
    write_10x_folder(tmp_path / "mm10")
    assert_refused(tmp_path, "set `dataset` to one of 'hg19', 'mm10'")
    assert_reads(tmp_path, COUNTS, dataset="mm10")


@pytest.mark.parametrize(("name", "write"), [("a", write_10x_folder), ("a.h5", write_10x_hdf5)])
def test_10x_feature_types_need_a_choice(tmp_path, name, write):
    path = write(tmp_path / name, MIXED)
    assert_refused(path, "set `layer` to one of 'Gene Expression', 'Antibody Capture'")
    assert assert_reads(path, COUNTS[:, 3:], layer="Antibody Capture").feature_names == IDS[3:]


def test_10x_names_must_be_there_and_fit(tmp_path):
    barcodes = write_10x_folder(tmp_path) / "barcodes.tsv"
    barcodes.write_text("\n".join(["barcode", *CELLS]))
    assert_refused(tmp_path, "7 cells and 5 features, but it names 8 and 5")
    barcodes.unlink()
    with pytest.raises(FileNotFoundError, match="barcodes.tsv is missing"):
        io.read(tmp_path)


def test_sparse_indices_out_of_range_are_refused(tmp_path):
    with h5py.File(write_10x_hdf5(tmp_path / "a.h5"), "r+") as file:
        file["matrix/indices"][0] = 99
    assert_refused(tmp_path / "a.h5", "damaged")


def test_h5ad_layers(tmp_path):
    path = tmp_path / "a.h5ad"
    var = pd.DataFrame({"gene_ids": IDS}, index=list("abcde"))
    cells = anndata.AnnData(sparse.csr_array(COUNTS), pd.DataFrame(index=list(CELLS)), var)
    cells.layers.update(dense=2 * COUNTS, columns=sparse.csc_array(3 * COUNTS))
    cells.raw = cells
    cells[:, :4].copy().write_h5ad(path)

    data = assert_reads_and_streams(path, COUNTS[:, :4])
    assert isinstance(data.values, sparse.csr_array)
    assert (data.sample_names, data.feature_names) == (CELLS, IDS[:4])
    assert data.feature_labels == tuple("abcd")
    assert assert_reads_and_streams(path, COUNTS, layer="raw").feature_names == IDS
    assert_reads_and_streams(path, 2 * COUNTS[:, :4], layer="dense")
    assert_reads(path, 3 * COUNTS[:, :4], layer="columns")
    assert_refused(path, "with a CSR matrix", io.stream, layer="columns")
    assert_refused(path, "one of 'X', 'raw', 'columns', 'dense'", layer="counts")
    assert_reads(path.rename(tmp_path / "a.h5"), COUNTS[:, :4])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_h5ad_points_to_the_counts_behind_normalized_values(tmp_path, form):
    cells = anndata.AnnData(form(np.log1p(COUNTS)))
    cells.raw = anndata.AnnData(form(COUNTS), var={"gene_ids": pd.Categorical(IDS)})
    cells.write_h5ad(tmp_path / "a.h5ad")
    with warns("its raw holds counts; to fit counts, set `layer` to 'raw'"):
        assert_reads(tmp_path / "a.h5ad", np.log1p(COUNTS))
    assert not assert_reads(tmp_path / "a.h5ad", np.log1p(COUNTS), layer="X").warnings
    assert assert_reads_and_streams(tmp_path / "a.h5ad", COUNTS, layer="raw").feature_names == IDS


def test_plink_names_carry_the_counted_allele(tmp_path):
    genotypes = np.where(COUNTS > 2, np.nan, COUNTS)
    properties = {
        "fid": list("aaaabbb"),
        "iid": list("1234123"),
        "sid": ["rs1", ".", "rs3", "rs3", "rs5"],
        "chromosome": ["2"] * 5,
        "bp_position": [10, 20, 30, 40, 50],
        "allele_1": list("ACGTA"),
    }
    bed_reader.to_bed(tmp_path / "a.bed", genotypes, properties)
    data = assert_reads_and_streams(tmp_path / "a.bed", genotypes)
    assert data.trials == 2
    assert data.sample_names[3:5] == ("a_4", "b_1")
    assert data.feature_names == ("rs1_A", "2:20_C", "2:30_G", "2:40_T", "rs5_A")

    (tmp_path / "a.fam").unlink()
    with pytest.raises(FileNotFoundError, match="a.fam is missing"):
        io.read(tmp_path / "a.bed")


@pytest.mark.parametrize(
    ("matrix", "cells", "genes", "cells_first"),
    [
        ("spliced.mtx", "barcodes.tsv", "features.tsv", False),
        ("GSE7_counts.mtx", "GSE7_barcodes.txt", "genes.txt", False),
        ("cells_x_genes.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt", True),
        ("count_matrix.mtx", "cell_metadata.csv", "all_genes.csv", True),
    ],
    ids=["STARsolo", "GEO", "kallisto", "Parse"],
)
def test_the_lists_beside_a_matrix_say_which_side_is_cells(
    tmp_path, matrix, cells, genes, cells_first
):
    scipy.io.mmwrite(tmp_path / matrix, sparse.coo_array(COUNTS if cells_first else COUNTS.T))
    (tmp_path / "GSE8_barcodes.txt").write_text("of another run")
    for name, names in (cells, CELLS), (genes, IDS):
        (tmp_path / name).write_text("name\n" * name.endswith(".csv") + "\r\n".join(names))
    for path in tmp_path, tmp_path / matrix:
        data = assert_reads(path, COUNTS)
        assert (data.sample_names, data.feature_names) == (CELLS, IDS)
    assert_reads(tmp_path / matrix, COUNTS.T if cells_first else COUNTS, transpose=True)


@pytest.mark.parametrize("genes", ["a\nb", "a\tb\nc"])
def test_a_list_that_does_not_fit_leaves_the_rows_as_samples(tmp_path, genes):
    scipy.io.mmwrite(tmp_path / "a.mtx", sparse.coo_array(COUNTS))
    (tmp_path / "genes.txt").write_text(genes)
    with warns("if they are genes, set `transpose`"):
        assert assert_reads(tmp_path / "a.mtx", COUNTS).feature_names is None


def test_atac_peaks(tmp_path):
    (write_10x_folder(tmp_path) / "features.tsv.gz").unlink()
    peaks = "".join(f"chr2\t{start}\t{start + 50}\n" for start in range(0, 500, 100))
    (tmp_path / "peaks.bed").write_text("# reference=GRCh38\n" + peaks)
    assert assert_reads(tmp_path, COUNTS).feature_names[1] == "chr2:100-150"


@pytest.mark.filterwarnings("ignore:Writing zarr")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata_feature_types_and_columns(tmp_path, name):
    obs = pd.DataFrame({"type": pd.Categorical([*"TBTBTB", None]), "age": range(7)}, list(CELLS))
    var = pd.DataFrame({"feature_types": MIXED}, index=list(IDS))
    cells = anndata.AnnData(sparse.csr_array(COUNTS), obs, var, layers={"twice": 2 * COUNTS})
    (cells.write_zarr if name == "a.zarr" else cells.write_h5ad)(path := tmp_path / name)

    with warns("mixes the feature types .* set `layer` to one, as 'Gene Expression'"):
        assert_reads_and_streams(path, COUNTS)
    genes = assert_reads_and_streams(path, COUNTS[:, :3], layer="Gene Expression")
    assert (genes.feature_names, genes.warnings) == (IDS[:3], ())
    assert_reads_and_streams(path, 2 * COUNTS[:, 3:], layer="twice/Antibody Capture")

    types = io.read_column(path, "type")
    assert (types.values.tolist(), types.sample_names) == ([*"TBTBTB", ""], CELLS)
    assert io.read_column(path, "age").values.tolist() == list(range(7))
    assert_refused(path, "only 'type', 'age'", io.read_column, column="sex")


def test_h5ad_names_a_missing_compression_plugin(tmp_path):
    anndata.AnnData(COUNTS).write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        file.create_dataset("layers/x", (7, 5), "i4", compression=65000, allow_unknown_filter=True)
    assert_refused(tmp_path / "a.h5ad", "HDF5 plugin", layer="x")


def test_loom_columns_are_cells(tmp_path):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T, 2 * COUNTS.T
        file["col_attrs/CellID"], file["row_attrs/Accession"] = CELLS, np.array(IDS, "S")
        file["row_attrs/Gene"] = np.array(["TNF-&#945;", *SYMBOLS[1:]], "S")
    data = assert_reads_and_streams(tmp_path / "a.loom", COUNTS)
    assert (data.sample_names, data.feature_names, data.feature_labels[0]) == (CELLS, IDS, "TNF-α")
    assert_reads(tmp_path / "a.loom", 2 * COUNTS, layer="spliced")


GENOTYPES = np.minimum(COUNTS, 2).astype(np.int8)


@pytest.mark.parametrize(
    ("chromosomes", "sex", "kept"),
    [
        ("1 chrX Y XY MT", 1, [1, 0, 0, 1, 0]),
        ("22 23 24 25 26", 1, [1, 0, 0, 1, 0]),
        ("22 23 24 25 26", 2, [1, 1, 0, 1, 0]),
        ("23 24 26 29 X", 0, [1, 1, 1, 1, 0]),
    ],
    ids=["names", "codes", "women", "cattle"],
)
def test_plink_masks_variants_that_are_not_diploid(tmp_path, chromosomes, sex, kept):
    properties = {"chromosome": chromosomes.split(), "sex": [sex] * 7}
    bed_reader.to_bed(tmp_path / "a.bed", GENOTYPES, properties)
    with warns(f"{kept.count(0)} variants .* not diploid"):
        assert assert_reads_and_streams(tmp_path / "a.bed", GENOTYPES).mask.tolist() == kept


@pytest.mark.parametrize("gap", [" ", "\t", "   "])
def test_plink_lists_with_any_white_space(tmp_path, gap):
    bed_reader.to_bed(tmp_path / "a.bed", GENOTYPES)
    people = "".join(f"f {name} 0 0 NA NA\r\n" for name in CELLS)
    (tmp_path / "a.fam").write_text(people.replace(" ", gap))
    (tmp_path / "a.bim").write_text("".join(f"3 {i} NA 1 C T\n" for i in IDS).replace(" ", gap))
    data = assert_reads(tmp_path / "a.bed", GENOTYPES)
    assert (data.sample_names, data.feature_labels, data.mask) == (CELLS, IDS, None)
    assert (data.feature_names[0], data.complement_names[0]) == ("ENSG0_C", "ENSG0_T")
