"""The figures hold the numbers that they are given, and render."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from jcomp import epca, plot, tca

STACK = np.arange(60.0).reshape(5, 3, 4) - 10
MATH = r"$\frac$"  # fails to render if it is taken for mathematics


def rendered(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def texts(artists):
    return [artist.get_text() for artist in artists]


def info_of(kind, **fields):
    return kind._assemble(dict.fromkeys(kind.__dataclass_fields__) | fields)


def test_a_mosaic_runs_row_by_row_with_gaps():
    ax = rendered(plot.images(STACK, columns=3, titles=[MATH, *"bcde"]))
    np.testing.assert_array_equal([tile.get_array() for tile in ax.images], STACK)
    left, right, bottom, top = np.transpose([tile.get_extent() for tile in ax.images])
    assert right[0] < left[1] < right[1] < left[2]
    assert (left[3], top[1]) == (left[0], top[0])
    assert top[3] > bottom[0]
    assert texts(ax.texts) == [MATH, *"bcde"]


@pytest.mark.parametrize(
    ("options", "limits"),
    [({}, (-10, 49)), ({"signed": True}, (-49, 49)), ({"limits": (0, 1)}, (0, 1))],
)
def test_a_mosaic_has_one_scale(options, limits):
    stack = np.where(STACK == 5, np.nan, STACK)
    assert {tile.get_clim() for tile in plot.images(stack, **options).images} == {limits}


def test_given_axes_are_used_and_no_setting_changes():
    before, ax = matplotlib.rcParams.copy(), Figure().add_subplot()
    assert plot.components(STACK, ax=ax) is ax
    assert len(ax.images) == 5
    assert matplotlib.rcParams.copy().items() == before.items()


@pytest.mark.parametrize(("top", "scale"), [(9.0, "linear"), (900.0, "log")])
def test_the_spectrum_parts_at_the_edge(top, scale):
    info = info_of(epca.Info, eigenvalues=[top, 4, 1.5], edge=2.0, explained=np.ones(3))
    ax = rendered(plot.spectrum(info))
    lines = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert lines == {"kept": [top, 4], "left out": [1.5], "noise edge": [2, 2]}
    assert ax.get_yscale() == scale


def test_convergence_stops_at_each_class_s_last_step():
    info = info_of(tca.Info, objective=np.array([[1, 2, 2], [4, 5, 6]]), steps=np.array([2, 3]))
    lines = rendered(plot.convergence(info)).lines
    assert [list(line.get_ydata()) for line in lines] == [[1, 2], [4, 5, 6]]


def test_scores_are_coloured_by_group():
    scores = np.arange(12.0).reshape(4, 3)
    ax = rendered(plot.scores(scores, pair=(2, 0), groups=[MATH, "_b", "_b", MATH]))
    assert [c.get_offsets().tolist() for c in ax.collections] == [
        [[2, 0], [11, 9]],
        [[5, 3], [8, 6]],
    ]
    assert texts(ax.get_legend().get_texts()) == [MATH, "_b"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("score 3", "score 1")


def test_scores_are_coloured_on_a_scale():
    scores, values = np.arange(6.0).reshape(3, 2), [0.5, np.nan, 7]
    unknown, known = rendered(plot.scores(scores, values=values)).collections
    assert unknown.get_offsets().tolist() == [[2, 3]]
    assert (known.get_offsets().tolist(), known.get_clim()) == ([[0, 1], [4, 5]], (0.5, 7))
    assert plot.scores(scores[:, :1], values=values).collections[0].get_offsets()[2, 1] == 7


def test_curves_lie_on_their_coordinates_and_run_as_they_do():
    curves, places = STACK[0], [9, 7, 4, -1]
    for ax in (
        plot.components(curves, coordinates=places),
        plot.before_after(curves, curves, coordinates=places),
    ):
        assert {tuple(line.get_xdata()) for line in rendered(ax).lines} == {(9, 7, 4, -1)}
        assert ax.get_xlim()[0] >= 9 > -1 >= ax.get_xlim()[1]


def test_one_score_makes_a_histogram():
    ax = rendered(plot.scores([[0], [0], [5]]))
    assert [bar.get_height() for bar in ax.patches if bar.get_height()] == [2, 1]


def test_named_features_are_ranked_by_the_size_of_their_weight():
    ax = rendered(plot.components([[0.1, -0.9, 0.4, 0]], labels=["a", MATH, "c" * 30, "unused"]))
    assert texts(ax.texts) == [MATH, "c" * 13 + "…", "a"]
    assert np.sign(ax.images[0].get_array()).tolist() == [[-1, 1, 1, 0]]


def test_a_positive_weight_points_up_a_curve():
    ax = rendered(plot.components([[0, 2, 0], [0, 0, 0]]))
    base, peak, _ = ax.transData.transform(ax.lines[0].get_xydata())[:, 1]
    assert peak > base


@pytest.mark.parametrize(
    ("shape", "shown"), [((1, 5, 6, 3), lambda x: x.mean(2)), ((1, 3, 5, 6), lambda x: x[1])]
)
def test_colours_are_averaged_and_volumes_cut(shape, shown):
    vectors = np.random.default_rng(0).uniform(size=shape)
    expected = shown(vectors[0])
    np.testing.assert_allclose(
        plot.components(vectors).images[0].get_array(), expected / expected.max()
    )


def test_before_and_after_suit_the_shape():
    tiles = rendered(plot.before_after(STACK, -STACK)).images
    np.testing.assert_array_equal([tile.get_array() for tile in tiles], [*STACK, *-STACK])
    before, after = [[1, np.nan, 3], [0, 9, 1]], [[1, 2, 2], [1, 8, 1]]
    lines = rendered(plot.before_after(before, after)).lines
    np.testing.assert_array_equal(
        [lines[0].get_ydata(), lines[2].get_ydata()], [before[0], after[0]]
    )
    ax = rendered(plot.before_after(before, after, labels=["a", MATH, "c"]))
    assert texts(ax.get_yticklabels()) == [MATH, "c", "a"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.images(STACK[0]), "height, width"),
        (lambda: plot.images(STACK, titles=["a"]), "1 titles for 5"),
        (lambda: plot.images(STACK, columns=0), "at least 1"),
        (lambda: plot.scores(np.ones((4, 0))), "non-empty"),
        (lambda: plot.scores(STACK[0], pair=(0, 4)), "columns from 0 to 3"),
        (lambda: plot.scores(STACK[0], groups=[1]), "each of 3 samples"),
        (lambda: plot.scores(STACK[0], values=[1]), "one number for each of 3"),
        (lambda: plot.components(STACK[0], coordinates=[1]), "must have shape"),
        (lambda: plot.components(STACK[0], labels=["a"]), "1 labels"),
        (lambda: plot.before_after(STACK, STACK[:2]), "after has"),
    ],
)
def test_wrong_shapes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
