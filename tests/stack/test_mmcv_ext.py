import sys

import numpy as np
import pytest
import torch
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from stack.mmcv_cases import REFERENCE_PATH, SOFT_NMS_METHODS, make_detections, run_cases

from mmfsuav.models import SoftNMS
from mmfsuav.stack import mmcv_ext

IS_COMPILED = hasattr(sys.modules['mmcv._ext'], '__file__')
requires_mmcv_lite = pytest.mark.skipif(IS_COMPILED, reason='mmcv is compiled')


def test_ops_and_gradients_match_compiled_mmcv():
    expected, outputs = np.load(REFERENCE_PATH), run_cases()
    assert set(expected) == set(outputs)
    for name, output in outputs.items():
        np.testing.assert_allclose(output, expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize('method', SOFT_NMS_METHODS)
def test_soft_nms_matches_compiled_mmcv(method):
    dets, keep_indices = SoftNMS(method=method)(*make_detections())
    expected = np.load(REFERENCE_PATH)[f'soft_nms_{method}_0']
    np.testing.assert_allclose(np.c_[dets, keep_indices], expected, atol=1e-5)


@pytest.mark.parametrize('weighted', [False, True])
def test_focal_loss_matches_mmdet_python_version(weighted):
    # Compiled mmcv has this op only on GPUs.
    logits, target = (4 * torch.randn(30, 4)).requires_grad_(), torch.randint(5, (30,))
    weight = torch.rand(5) if weighted else torch.empty(0)
    one_hot = torch.eye(5)[target, :4]
    expected = py_sigmoid_focal_loss(logits, one_hot, gamma=1.5, alpha=0.3, reduction='none')
    expected = expected * weight[target, None] if weighted else expected

    loss, gradient = torch.empty(2, 30, 4)
    with torch.no_grad():
        mmcv_ext.sigmoid_focal_loss_forward(logits, target, weight, loss, 1.5, 0.3)
        mmcv_ext.sigmoid_focal_loss_backward(logits, target, weight, gradient, 1.5, 0.3)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), logits)[0])


@requires_mmcv_lite
def test_focal_loss_backpropagates_through_mmcv():
    logits = torch.zeros(1, 2, requires_grad=True)
    ops.sigmoid_focal_loss(logits, torch.tensor([0]), 2.0, 0.25, None, 'sum').backward()
    assert logits.grad[0, 0] < 0 < logits.grad[0, 1]


@requires_mmcv_lite
def test_unsupported_op_error_names_op():
    with pytest.raises(NotImplementedError, match='box_iou_rotated needs compiled mmcv'):
        ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    with pytest.raises(NotImplementedError, match="pool_mode='max'"):
        ops.roi_align(torch.ones(1, 1, 4, 4), torch.zeros(1, 5), 2, 1.0, 0, 'max')


def test_install_keeps_existing_module():
    original_module = sys.modules['mmcv._ext']
    mmcv_ext.install()
    assert sys.modules['mmcv._ext'] is original_module
