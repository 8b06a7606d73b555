"""Pure tensor functions, for CPU and GPU."""

from mmfsuav.ops.box_mean import average_in_boxes
from mmfsuav.ops.dihedral import apply_dihedral_to_boxes, apply_dihedral_to_map
from mmfsuav.ops.grid_boxes import (
    compute_cell_coverage,
    find_nearest_boxes,
    get_cell_centers,
    pool_boxes,
    sample_indices_evenly,
)
from mmfsuav.ops.precise_roi_pool import precise_roi_pool
from mmfsuav.ops.similarity import (
    compute_neighbor_similarity,
    compute_second_moment,
    compute_whitening_matrix,
    run_spherical_kmeans,
)
from mmfsuav.ops.soft_nms import soft_nms
from mmfsuav.ops.target_model import (
    RegressionData,
    build_label_maps,
    correlate,
    optimize_target_models,
)
from mmfsuav.ops.wasserstein import compute_nwd

__all__ = [
    'RegressionData',
    'apply_dihedral_to_boxes',
    'apply_dihedral_to_map',
    'average_in_boxes',
    'build_label_maps',
    'compute_cell_coverage',
    'compute_neighbor_similarity',
    'compute_nwd',
    'compute_second_moment',
    'compute_whitening_matrix',
    'correlate',
    'find_nearest_boxes',
    'get_cell_centers',
    'optimize_target_models',
    'pool_boxes',
    'precise_roi_pool',
    'run_spherical_kmeans',
    'sample_indices_evenly',
    'soft_nms',
]
