import pytest
import torch

from mmfsuav.ops import apply_dihedral_to_boxes, apply_dihedral_to_map


@pytest.mark.parametrize('dihedral_index', range(8))
def test_dihedral_transforms_boxes_and_maps_consistently(dihedral_index):
    image = torch.zeros(7, 10)
    image[1:3, 2:6] = 1
    rows, columns = torch.nonzero(apply_dihedral_to_map(image, dihedral_index), as_tuple=True)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (
        apply_dihedral_to_boxes(torch.tensor([[2, 1, 6, 3]]), 7, 10, dihedral_index)[0].tolist()
        == expected
    )
