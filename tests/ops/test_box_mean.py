import pytest
import torch

from mmfsuav.ops import average_in_boxes


def compute_reference_coverage(start, end, num_cells):
    start, end = min(max(start, 0), num_cells), min(max(end, 0), num_cells)
    if end - start < 1:
        start = min(max((start + end) / 2 - 0.5, 0), num_cells - 1)
        end = start + 1
    fractions = [max(min(end, cell + 1) - max(start, cell), 0) for cell in range(num_cells)]
    return torch.tensor(fractions, dtype=torch.double)


def compute_reference_means(maps, boxes):
    means = []
    for x1, y1, x2, y2 in boxes.tolist():
        area = compute_reference_coverage(y1, y2, maps.size(1))[
            :, None
        ] * compute_reference_coverage(x1, x2, maps.size(2))
        means.append((maps * area).sum(dim=(1, 2)) / area.sum())
    return torch.stack(means, dim=1)


@pytest.mark.parametrize('seed', range(4))
def test_average_in_boxes_matches_reference_values_and_gradients(seed, device):
    torch.manual_seed(seed)
    maps = torch.randn(2, 3, 6, 11).double().requires_grad_()
    start = torch.rand(2, 40, 2).double() * 16 - 4
    boxes = torch.cat([start, start + torch.rand(2, 40, 2) ** 2 * 9], dim=2).requires_grad_()
    expected = torch.stack(
        [compute_reference_means(*pair) for pair in zip(maps, boxes, strict=True)]
    )
    actual = average_in_boxes(maps.to(device), boxes.to(device)).cpu()
    torch.testing.assert_close(actual, expected)

    output_gradient = torch.randn_like(expected)
    map_gradient, box_gradient = torch.autograd.grad(
        actual, (maps, boxes), output_gradient, allow_unused=True
    )
    torch.testing.assert_close(
        map_gradient, torch.autograd.grad(expected, maps, output_gradient)[0]
    )
    assert box_gradient is None


def test_average_in_boxes_is_precise_on_large_half_precision_map():
    maps = (torch.rand(1, 1, 1000, 1000) + 5).half()
    boxes = torch.tensor([[[990.25, 995.5, 992, 997], [500, 700, 501, 701]]])
    expected = compute_reference_means(maps[0].double(), boxes[0])
    torch.testing.assert_close(
        average_in_boxes(maps, boxes)[0].double(), expected, atol=2e-3, rtol=0
    )
