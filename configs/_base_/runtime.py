_base_ = 'mmdet::_base_/default_runtime.py'

custom_imports = dict(imports=['mmfsuav'])
randomness = dict(seed=0)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2), buffers=dict(type='ShareBuffersHook'))
tta_model = dict(
    type='FlipTTAModel', tta_cfg=dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=None)
)
