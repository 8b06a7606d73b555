import torch
from mmdet.registry import OPTIMIZERS
from torch import nn


def train_model(model, optimizer, inputs, targets, step_count):
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = (model(inputs) - targets).square().mean()
        loss.backward()
        optimizer.step()
    return loss


def test_conv_muon_converges_from_release_0_1_state():
    student, teacher = nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3).requires_grad_(False)
    optimizer = OPTIMIZERS.build(dict(type='ConvMuon', params=student.parameters(), lr=1.0))
    weight = dict(step=7, mean=torch.full_like(student.weight, 0.01))
    bias = dict(step=7, mean=torch.zeros(8), variance=torch.ones(8) / 100)
    group = dict(lr=0.01, weight_decay=0.0, momentum=0.9, variance_momentum=0.99, params=[0, 1])
    optimizer.load_state_dict(dict(state={0: weight, 1: bias}, param_groups=[group]))
    assert torch.equal(optimizer.state[student.weight]['momentum_buffer'], weight['mean'])
    inputs = torch.randn(8, 8, 9, 9)
    assert train_model(student, optimizer, inputs, teacher(inputs), 100) < 1e-2
    assert optimizer.state[student.bias]['step'] == 107
