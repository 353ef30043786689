"""The short version of the erasures that `make chaos` kills."""

import pytest

from tests.chaos import erasures


@pytest.mark.timeout(600)
def test_a_killed_erasure_goes_on_and_leaves_nothing(project, moto):
    ended = erasures.one_round(project, every=9)

    assert ended.violations() == []
    assert ended.kills > 5
