import numpy as np
import pytest

from mmfsuav.models.similarity.scale_selector import WorkingScale

SELECTOR = WorkingScale((45, 81))


@pytest.mark.parametrize('seed', range(10))
def test_class_scale_is_discrete_and_brings_size_into_range(seed):
    sizes = np.exp(np.random.default_rng(seed).uniform(2.8, 6, 8))
    scales = SELECTOR.select_class_scales({str(size): np.full(3, size) for size in sizes})
    for size, (scale,) in zip(sizes, scales.values(), strict=True):
        assert 45 <= scale * size <= 81
        assert 2 * np.log2(scale) == pytest.approx(round(2 * np.log2(scale)))


def test_scales_are_capped_shared_and_doubled_for_varied_sizes():
    sizes = dict(tiny=[4], small=[40], like=[55], varied=[28, 28, 56, 112, 112])
    scales = SELECTOR.select_class_scales(sizes)
    assert scales == dict(tiny=(2**1.5,), small=(2**0.5,), like=(2**0.5,), varied=(2**-0.5, 2**1.5))
    assert set(WorkingScale((45, 81), scale=1.2).select_class_scales(sizes).values()) == {(1.2,)}


@pytest.mark.parametrize(
    ('gsd', 'expected'), [(None, 1), (0.022, 1), (0.01, 0.5), (0.1, 2), (0.05, 1), (9, 1)]
)
def test_scale_follows_nearest_plausible_support_gsd(gsd, expected):
    assert SELECTOR.adjust_to_gsd(1, gsd, [0.02, 0.05]) == expected
