"""The examples on the contributors' page achieve what they claim."""

import pytest

from examples import own_family, own_operator, own_prior


def test_an_operator_of_your_own_is_identified_in_each_sample():
    assert own_operator.main() > 0.95


def test_a_sparsity_prior_lowers_the_error_of_a_sparse_component():
    before, after = own_prior.main()
    assert after < 0.8 * before


def test_a_family_of_your_own_gives_the_rank_and_accounts_for_the_noise():
    rank, dispersion = own_family.main()
    assert rank == 2
    assert dispersion == pytest.approx(1, abs=0.03)
