# The pretrained few-shot detector on DINOv2-B: `--model large`.
_base_ = './similarity-fcos_dinov2-s.py'

model = dict(backbone=dict(model_name='vit_base_patch14_reg4_dinov2.lvd142m'))
