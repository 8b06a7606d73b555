# The evaluation settings of MS-RPN and its baselines, for any dataset.
_base_ = './runtime.py'

img_norm_cfg = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)

val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
val_evaluator = [dict(type='DetectionMetric'), dict(type='ProposalRecall', proposals=100)]
test_evaluator = val_evaluator
custom_hooks = [dict(type='NumClassCheckHook'), dict(type='ProposalHook')]
