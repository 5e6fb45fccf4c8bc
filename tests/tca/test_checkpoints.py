"""A fit can be saved and resumed while it anneals, and while a mixture is seeded."""

import pytest

import jcomp
from jcomp import tca
from tests.common import assert_repeated
from tests.tca.cases import SHIFTS, jittered

IMAGES = jittered()[0]
OPTIONS = {"steps": 20, "tol": 0, "restarts": 2}


def place(progress):
    return progress.restart, progress.start_step, progress.step


@pytest.mark.parametrize(
    ("clusters", "seeding"), [(None, 0), pytest.param(2, 22, marks=pytest.mark.slow)]
)
def test_a_fit_resumes_exactly_and_repeats_no_step(clusters, seeding, tmp_path):
    seen, called, options = [], [], OPTIONS | {"clusters": clusters}
    whole = tca.fit(IMAGES, SHIFTS, 2, checkpoint=seen.append, callback=called.append, **options)
    steps = [(k + 1, 0) for k in range(seeding)] + [(0, k + 1) for k in range(20)]
    assert list(map(place, seen)) == [(restart, *step) for restart in (0, 1) for step in steps]
    assert list(map(place, called)) == [each for each in map(place, seen) if not each[1]]

    for at in 0, 11, len(steps) - 1, len(steps) + 1:
        jcomp.save(tmp_path / "progress.npz", seen[at])
        rest, resume = [], jcomp.load(tmp_path / "progress.npz")
        resumed = tca.fit(IMAGES, SHIFTS, 2, resume=resume, checkpoint=rest.append, **options)
        assert_repeated(resumed, whole)
        assert list(map(place, rest)) == list(map(place, seen[at + 1 :]))


def test_the_progress_of_another_fit_is_refused():
    seen = []
    tca.fit(IMAGES, SHIFTS, 2, checkpoint=seen.append, **OPTIONS)
    with pytest.raises(ValueError, match="other images"):
        tca.fit(2 * IMAGES, SHIFTS, 2, resume=seen[3], **OPTIONS)
    with pytest.raises(ValueError, match="rank"):
        tca.fit(IMAGES, SHIFTS, 1, resume=seen[3], **OPTIONS)
    for other in {"method": "paper"}, {"background": False}:
        with pytest.raises(ValueError, match="other options"):
            tca.fit(IMAGES, SHIFTS, 2, resume=seen[3], **OPTIONS | other)
