import numpy as np
import pytest
import torch
from helpers import write_image

from mmfsuav.datasets import ViewEpisodes
from mmfsuav.datasets.episodic.crop_groups import EXCLUDED_LABEL, CropGroupSampler
from mmfsuav.datasets.episodic.source_index import SourceIndex
from mmfsuav.datasets.episodic.tasks import sample_task
from mmfsuav.datasets.synthetic.scenes import write_scene
from mmfsuav.errors import InputError
from mmfsuav.structures import Box
from mmfsuav.structures.box_roles import IGNORED, POSITIVE

SOURCES = [dict(format='coco', train='train.json', test='test.json')]


def test_episode_depends_only_on_its_seed_and_can_be_browsed(scenes):
    episodes = ViewEpisodes(data_root=str(scenes), sources=SOURCES, tasks=3)
    first, repeated, other = (episodes[0, 0, index] for index in (1, 1, 2))
    assert first['inputs'].shape == (14, 3, 196, 196)
    assert torch.equal(first['inputs'], repeated['inputs'])
    assert not torch.equal(first['inputs'], other['inputs'])
    torch.testing.assert_close(first['data_samples'].episode, repeated['data_samples'].episode)
    assert episodes[0]['inputs'].shape == (3, 196, 196)


def test_cached_features_follow_dihedral_transform(tiny_backbone, scenes, tmp_path):
    cache = dict(
        groups=1, backbone=dict(type='FrozenDINOv2'), data_preprocessor={}, directory=str(tmp_path)
    )
    episodes = ViewEpisodes(data_root=str(scenes), sources=SOURCES, cache=cache)
    episodes[0, 0, 0]
    store = episodes.store
    for dihedral_index in range(8):
        group = store.get_or_create(0, pytest.fail).apply_dihedral(dihedral_index)
        # The tiny backbone, unlike DINOv2, is equivariant.
        (expected,) = store.backbone(store.preprocessor.normalize(group.pixels[:2]))
        torch.testing.assert_close(
            group.features[:2].float(), expected.permute(0, 2, 3, 1), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize('seed', range(6))
def test_task_has_examples_disjoint_queries_and_ignores_novel_classes(scenes, seed):
    novel_classes = ['novel-1', 'base-2', 'base-3']
    episodes = ViewEpisodes(data_root=str(scenes), sources=SOURCES, novel_classes=novel_classes)
    rng = np.random.default_rng(seed)
    group = episodes.sampler.sample_group(rng)
    assert EXCLUDED_LABEL not in group.target_labels
    for _ in range(5):
        task = sample_task(group, rng)
        assert (task.examples.roles == POSITIVE).any(dim=1).all()
        assert not torch.isin(task.support_indices, task.query_indices).any()
        is_novel = (group.labels == EXCLUDED_LABEL) & torch.isin(
            group.crop_indices, task.query_indices
        )
        ignored_ids = task.query_truth.ids[task.query_truth.roles == IGNORED]
        assert torch.isin(is_novel.nonzero(), ignored_ids).all()


@pytest.mark.parametrize('seed', range(4))
def test_real_boxes_match_pixels_in_every_crop(tmp_path, seed):
    pixels, boxes = np.zeros((150, 400, 3), np.uint8), []
    for x in range(5, 400, 40):
        pixels[60:90, x : x + 14] = 255
        boxes.append(Box('bar', x, 60, x + 14, 90))
    image = write_scene(tmp_path / 'a.png', pixels, boxes)
    sampler = CropGroupSampler([SourceIndex([image], object_sizes=(34, 90))], (), 0, 336)
    group = sampler.sample_group(np.random.default_rng(seed)).apply_dihedral(seed + 3)
    for index, crop in enumerate(group.pixels.float()):
        contrast = (crop - crop.median()).abs().mean(dim=0)
        bboxes = group.bboxes[(group.crop_indices == index) & ~group.is_ignored]
        for x1, y1, x2, y2 in bboxes.round().long():
            assert contrast[y1:y2, x1:x2].mean() > 0.7 * contrast.quantile(0.99)

    with pytest.raises(InputError, match='No base class in `sources` has 10 training boxes'):
        CropGroupSampler([SourceIndex([image], ['bar'])], ['bar'], 0, 336)


def test_merged_source_has_one_target_label(scenes):
    sources = [dict(SOURCES[0], merge_probability=1)]
    episodes = ViewEpisodes(data_root=str(scenes), sources=sources, invented_share=0)
    group = episodes.sampler.sample_group(np.random.default_rng(0))
    assert group.labels.unique().tolist() == group.target_labels.unique().tolist() == [0]


def test_backgrounds_source_gives_synthetic_objects(scenes, tmp_path):
    sources = [dict(SOURCES[0], weight=0), dict(format='backgrounds', root=str(tmp_path))]
    with pytest.raises(InputError, match='has no images'):
        ViewEpisodes(data_root=str(scenes), sources=sources)
    write_image(tmp_path / 'field.JPG', (300, 200))
    episodes = ViewEpisodes(data_root=str(scenes), sources=sources, invented_share=0)
    assert len(episodes[0]['data_samples'].gt_instances)
