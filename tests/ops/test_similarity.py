import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmfsuav.ops import (
    compute_neighbor_similarity,
    compute_second_moment,
    compute_whitening_matrix,
    run_spherical_kmeans,
)


def test_whitening_gives_zero_mean_and_identity_covariance(device):
    features = torch.randn(2, 200, 5).double() @ torch.randn(2, 5, 5).double() + 3
    features = F.pad(features, (0, 1), value=1).to(device)
    for whitened in features @ compute_whitening_matrix(
        compute_second_moment(features, features.new_ones(200)), 0
    ):
        np.testing.assert_allclose(whitened.mean(dim=0).cpu(), 0, atol=1e-8)
        np.testing.assert_allclose(np.cov(whitened.T.cpu(), bias=True), np.eye(5), atol=1e-2)


def test_spherical_kmeans_recovers_directions_and_handles_few_inputs():
    directions = F.normalize(torch.randn(2, 3, 32), dim=2)
    features = F.normalize(
        directions.repeat_interleave(20, 1) + 0.03 * torch.randn(2, 60, 32), dim=2
    )
    assert ((run_spherical_kmeans(features, 3) * directions).sum(dim=2) > 0.99).all()
    torch.testing.assert_close(
        run_spherical_kmeans(features[:, :1], 4), features[:, :1].expand(-1, 4, -1)
    )


@pytest.mark.parametrize(('height', 'width'), [(3, 4), (1, 3), (1, 1)])
def test_neighbor_similarity_matches_loop(height, width):
    features = F.normalize(torch.randn(1, height, width, 2, 5), dim=4)
    expected = torch.ones(4, 2, height, width)
    pairs = [(0, 0, 0, 1), (0, 0, 1, 0), (0, 0, 1, 1), (0, 1, 1, 0)]
    for index, (ay, ax, by, bx) in enumerate(pairs):
        for y, x in np.ndindex(height - max(ay, by), width - max(ax, bx)):
            a, b = features[0, y + ay, x + ax], features[0, y + by, x + bx]
            expected[index, :, y, x] = (a * b).sum(dim=1)
    torch.testing.assert_close(compute_neighbor_similarity(features)[0], expected.flatten(0, 1))
