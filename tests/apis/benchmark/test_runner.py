from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from model_helpers import extract_taught_model

from mmfsuav.apis.benchmark import profiling, run_benchmark
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.inference import pipeline_predictor
from mmfsuav.stack.onednn import FrozenLinear


@pytest.fixture(autouse=True)
def _shrink_matmul_benchmark(monkeypatch):
    monkeypatch.setattr(profiling, '_MATRIX_SIZE', 64)


@torch.no_grad()
def test_count_gmac_includes_fused_linear_layers():
    x, weight, bias = torch.randn(50, 20), torch.randn(30, 20), torch.randn(30)
    layer = FrozenLinear(weight, bias, gelu=True)
    torch.testing.assert_close(layer(x), torch.nn.functional.gelu(x @ weight.T + bias))
    assert profiling.count_gmac(partial(layer, x)) == pytest.approx(50 * 20 * 30 / 1e9)


@pytest.mark.slow
def test_run_benchmark_reports_speedups_per_runtime(survey, monkeypatch):
    to_boxes = Mock(wraps=pipeline_predictor.to_boxes)
    monkeypatch.setattr(pipeline_predictor, 'to_boxes', to_boxes)
    labels, models = read_labels(survey / 'truth.json'), ['siamese-fcos', 'rtmdet-tiny']
    options = dict(size=(320, 320), images=2, classes=2)
    result = run_benchmark(labels, models, ['float32', 'bfloat16'], **options)
    model_timings, baseline_timings = result.timings[:2], result.timings[2:]
    assert min(model_timings[0].box_counts) > 3
    # An untrained RTMDet's boxes have no area, so they are counted before they are dropped.
    assert [len(call.args[0]) for call in to_boxes.call_args_list[-2:]] == [30, 30]
    # The RTMDet paper gives 8.1 GMAC at 640x640, for 80 classes.
    assert baseline_timings[0].gmac == pytest.approx(8.1 / 4, rel=0.05)
    for timing, baseline in zip(model_timings, baseline_timings, strict=True):
        rows = result.format_speedups().splitlines()
        (row,) = (row for row in rows if f' {timing.runtime}' in row)
        assert f'{np.mean(baseline.seconds) / np.mean(timing.seconds):.2f}' in row


def test_benchmark_command_times_taught_model(survey, tmp_path, capsys):
    model = extract_taught_model(tmp_path / 'student')
    main(f'benchmark {survey}/truth.json --models {model} --images 1 --runtimes float32'.split())
    assert f'| {model} | float32 |' in capsys.readouterr().out


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(models=['yolo']), "models must be .* got 'yolo'"),
        (dict(runtimes=['fp16']), "runtimes must be .* got 'fp16'"),
        (dict(classes=4), r'classes must be .*\(3\), got 4'),
        (dict(images=0), 'images must be at least 1, got 0'),
        (dict(size=(10, 640)), 'size must be at least 64'),
    ],
)
def test_run_benchmark_rejects_invalid_arguments(survey, options, message):
    with pytest.raises(InputError, match=message):
        run_benchmark(read_labels(survey / 'truth.json'), **dict(models=['fcos']) | options)
