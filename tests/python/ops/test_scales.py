"""Numbers on another scale than an operation means are refused."""

import pytest

from feedline import ops


@pytest.mark.parametrize(
    ("mean", "std"),
    [((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)), (103.53, 1), (0, 255), (0.485, 58.4)],
)
def test_a_mean_or_std_in_levels_is_refused(mean, std):
    with pytest.raises(ValueError, match="divide mean and std by 255"):
        ops.normalize(mean, std)


def test_a_mean_and_std_may_still_scale_the_pixels():
    assert "mean=0.5" in repr(ops.normalize(0.5, 1 / 255))
    assert "std=2" in repr(ops.normalize(-1, 2))


def test_a_threshold_in_shares_is_refused():
    with pytest.raises(ValueError, match="multiply it by 255"):
        ops.random_solarize(0.5)
