"""Top-level config keys that take effect in several places.

mmengine evaluates a base config before merging a child into it, so overriding a variable does not
change the values that were computed from it. These keys are therefore resolved after the merge:

- ``data`` gives the default arguments of every dataset that has ``_use_data_=True``, and
  ``num_classes='auto'`` in the model becomes the length of ``data['classes']``.
- ``coco_map=True`` adds ``CocoMAP`` to the validation and test evaluators.

The markers are removed, so a dumped config is explicit. ``--cfg-options data.KEY=VALUE`` sets the
key in every dataset that has the same ``type`` as ``data``.
"""

import copy
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from mmfsuav.errors import InputError

_USE_DATA_KEY = '_use_data_'


def install() -> None:
    original_init, original_merge = Config.__init__, Config.merge_from_dict

    def initialize(cfg: Config, *args: Any, **kwargs: Any) -> None:
        original_init(cfg, *args, **kwargs)
        _apply_data_defaults(cfg)
        _add_coco_metric(cfg)

    def merge_from_dict(cfg: Config, options: dict[str, Any], allow_list_keys: bool = True) -> None:
        # First, so that an option for one dataset takes precedence.
        _apply_data_options(cfg, options, original_merge)
        original_merge(cfg, options, allow_list_keys)
        _add_coco_metric(cfg)

    Config.__init__, Config.merge_from_dict = initialize, merge_from_dict


def _apply_data_defaults(cfg: Config) -> None:
    data = cfg.get('data')
    for dataset in list(_iter_dicts(cfg._cfg_dict)):
        if _USE_DATA_KEY in dataset and dataset.pop(_USE_DATA_KEY):
            if not isinstance(data, dict):
                raise InputError(
                    f'{cfg.filename}: data must be a dict of dataset arguments, got {data!r}. '
                    'Rename the variable if it has another purpose'
                )
            for key in data:
                if key not in dataset:
                    dataset[key] = copy.deepcopy(data[key])
    if isinstance(data, dict) and 'classes' in data:
        _replace_num_classes(cfg, 'auto', data['classes'])


def _apply_data_options(cfg: Config, options: dict[str, Any], original_merge: Any) -> None:
    data = cfg.get('data')
    data_options = {key: value for key, value in options.items() if key.split('.')[0] == 'data'}
    if not data_options or not isinstance(data, dict) or 'type' not in data:
        return
    data_type, old_classes = data['type'], data.get('classes', ())
    for dataset in list(_iter_dicts(cfg._cfg_dict)):
        if dataset is not data and dataset.get('type') == data_type:
            wrapper = Config(dict(data=dataset))
            original_merge(wrapper, copy.deepcopy(data_options))
            dataset.update(wrapper.data)
            if 'classes' in dataset:
                _replace_num_classes(cfg, _count_classes(old_classes), dataset['classes'])


def _replace_num_classes(cfg: Config, old_value: int | str, classes: Any) -> None:
    for module in _iter_dicts(cfg.get('model')):
        if module.get('num_classes') == old_value:
            module['num_classes'] = _count_classes(classes)


def _count_classes(classes: Any) -> int:
    return 1 if isinstance(classes, str) else len(classes)


def _add_coco_metric(cfg: Config) -> None:
    if not cfg.get('coco_map'):
        return
    for key in ('val_evaluator', 'test_evaluator'):
        if not (evaluator := cfg.get(key)):
            continue
        # An evaluator is one metric, a list of them, or a dict with that list as `metrics`.
        parent, key = (evaluator, 'metrics') if 'metrics' in evaluator else (cfg, key)
        metrics = [parent[key]] if isinstance(parent[key], dict) else list(parent[key])
        if not any(metric.get('type') == 'CocoMAP' for metric in metrics):
            parent[key] = [*metrics, ConfigDict(type='CocoMAP')]


def _iter_dicts(node: Any) -> Iterator[dict[str, Any]]:
    """Yield all dicts in a config tree. ``dict.values`` leaves lazily imported objects unbuilt."""
    if isinstance(node, dict):
        yield node
        node = list(dict.values(node))
    if isinstance(node, list | tuple):
        for child in node:
            yield from _iter_dicts(child)
