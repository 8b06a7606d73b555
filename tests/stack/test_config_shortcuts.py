import pytest
from mmengine.config import Config

from mmfsuav.errors import InputError

SIAMESE_FCOS = 'siamese_fcos/siamese-fcos_swish-densenet_nwpu.py'
MS_RPN = 'ms_rpn/ms-rpn_slim_hit-uav.py'


@pytest.fixture
def load_child_config(tmp_path):
    def load_config(base, text=''):
        (tmp_path / 'child.py').write_text(f"_base_ = 'mmfsuav::{base}'\n{text}")
        return Config.fromfile(tmp_path / 'child.py')

    return load_config


def get_dataset_values(cfg, key):
    loaders = cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader
    supports = [cfg.model.supports] if 'supports' in cfg.model else []
    return [dataset.get(key) for dataset in (*supports, *(loader.dataset for loader in loaders))]


def test_data_in_child_config_reaches_all_datasets(load_child_config):
    cfg = load_child_config(SIAMESE_FCOS, "data = dict(data_root='mine', shots=3, shot_seed=1)")
    assert get_dataset_values(cfg, 'data_root') == ['mine'] * 4
    assert get_dataset_values(cfg, 'shots') == [3] * 4
    assert get_dataset_values(cfg, 'shot_seed') == [1] * 4
    assert get_dataset_values(cfg, 'subset') == ['support', 'train', 'test', 'test']
    assert '_use_data_' not in cfg.pretty_text


def test_dataset_argument_takes_precedence_over_data(load_child_config):
    cfg = load_child_config(
        SIAMESE_FCOS, 'data = dict(shots=3)\nmodel = dict(supports=dict(shots=10))'
    )
    assert get_dataset_values(cfg, 'shots') == [10, 3, 3, 3]
    cfg.merge_from_dict({'model.supports.shots': 1, 'data.shots': 5})
    assert get_dataset_values(cfg, 'shots') == [1, 5, 5, 5]


def test_replaced_dataset_does_not_receive_data(load_child_config):
    cfg = load_child_config(
        SIAMESE_FCOS, "model = dict(supports=dict(_delete_=True, type='MarkedExamples'))"
    )
    cfg.merge_from_dict({'data.shots': 5})
    assert cfg.model.supports == dict(type='MarkedExamples')


def test_wrapped_dataset_receives_data(load_child_config):
    wrapper = "dict(_delete_=True, type='RepeatDataset', dataset=_base_.train_dataloader.dataset)"
    cfg = load_child_config(
        MS_RPN, f"data = dict(data_root='mine')\ntrain_dataloader = dict(dataset={wrapper})"
    )
    assert cfg.train_dataloader.dataset.dataset.data_root == 'mine'


def test_data_option_reaches_datasets_of_dumped_config(load_child_config, tmp_path):
    load_child_config(SIAMESE_FCOS).dump(tmp_path / 'dumped.py')
    cfg = Config.fromfile(tmp_path / 'dumped.py')
    cfg.merge_from_dict({'data.sources.0.root': 'other'})
    assert get_dataset_values(cfg, 'sources') == [[dict(format='nwpu', root='other')]] * 4


@pytest.mark.parametrize('base', [MS_RPN, 'ms_rpn/ms-rpn_r101_nest.py'])
def test_data_classes_determine_num_classes(load_child_config, base):
    cfg = load_child_config(base, "data = dict(classes=['cow', 'sheep'])")
    assert get_dataset_values(cfg, 'classes') == [['cow', 'sheep']] * 3
    assert cfg.model.roi_head.bbox_head.num_classes == 2
    cfg.merge_from_dict({'data.classes': 'goat'})
    assert get_dataset_values(cfg, 'classes') == ['goat'] * 3
    assert cfg.model.roi_head.bbox_head.num_classes == 1


def test_data_that_is_not_a_dict_raises(load_child_config):
    with pytest.raises(InputError, match=r"child\.py: data must be a dict.*got 'mine'"):
        load_child_config(MS_RPN, "data = 'mine'")


@pytest.mark.parametrize(
    ('base', 'metric_types'),
    [(SIAMESE_FCOS, ['FewShotMetric']), (MS_RPN, ['DetectionMetric', 'ProposalRecall'])],
)
def test_coco_map_adds_one_metric_to_both_evaluators(load_child_config, base, metric_types):
    for cfg in (load_child_config(base), load_child_config(base, 'coco_map = True')):
        cfg.merge_from_dict(dict(coco_map=True))
        for evaluator in (cfg.val_evaluator, cfg.test_evaluator):
            assert [metric.type for metric in evaluator] == [*metric_types, 'CocoMAP']
