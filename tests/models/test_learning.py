"""A narrow Siamese FCOS, trained from scratch on synthetic scenes."""

import copy

import pytest
import torch
from helpers import enable_mixed_precision, make_demo_config
from mmdet.structures.bbox import bbox_overlaps
from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner

pytestmark = pytest.mark.slow


@pytest.fixture(scope='module')
def training_run(scenes, tmp_path_factory):
    """The runner after training, and the metrics of its model before training."""
    cfg = make_demo_config(scenes, episodes=300)
    cfg.work_dir = str(tmp_path_factory.mktemp('run'))
    cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
    cfg.optim_wrapper.type = enable_mixed_precision()
    runner = Runner.from_cfg(cfg)
    initial_metrics = runner.test()
    runner.train()
    return runner, initial_metrics


def test_siamese_fcos_learns_base_and_novel_classes(training_run):
    runner, initial_metrics = training_run
    metrics = runner.test()
    assert initial_metrics['few_shot/mAP50'] < 0.02
    assert metrics['few_shot/base_mAP50'] > 0.4
    assert metrics['few_shot/novel_mAP50'] > 0.4


@torch.no_grad()
def test_siamese_fcos_detects_the_class_of_its_supports(training_run):
    runner, _ = training_run
    model, images = copy.deepcopy(runner.model).eval(), runner.test_dataloader.dataset
    novel_labels = [model.class_names.index(name) for name in ('novel-1', 'novel-2')]
    all_supports = list(model.supports)

    def compute_max_scores(support_label):
        """Return each image's top score on both novel classes, with supports of only one."""
        supports = copy.deepcopy(all_supports)
        for sample in (support['data_samples'] for support in supports):
            sample.gt_instances = sample.gt_instances[sample.gt_instances.labels == support_label]
            sample.gt_instances.labels.zero_()
        model.set_supports([s for s in supports if len(s['data_samples'].gt_instances)], ['object'])
        max_scores = torch.zeros(len(images), 2)
        for row, image in enumerate(images):
            result = model.test_step(pseudo_collate([image]))[0]
            detections, gt = result.pred_instances, result.gt_instances
            is_match = bbox_overlaps(detections.bboxes, gt.bboxes) >= 0.5
            match_scores = (is_match * detections.scores[:, None]).numpy()
            for column, label in enumerate(novel_labels):
                assert label in gt.labels
                max_scores[row, column] = match_scores[:, gt.labels == label].max(initial=0).item()
        return max_scores

    first, second = map(compute_max_scores, novel_labels)
    assert first[:, 0].mean() > 1.5 * first[:, 1].mean()
    assert second[:, 1].mean() > 1.5 * second[:, 0].mean()
