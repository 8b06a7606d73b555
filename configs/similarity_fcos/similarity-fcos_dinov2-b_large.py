# Tests and fine-tunes the `large` head, on DINOv2-B.
_base_ = './similarity-fcos_dinov2-s_default.py'

backbone = dict(model_name='vit_base_patch14_reg4_dinov2.lvd142m')
model = dict(backbone=backbone, bbox_head=dict(object_sizes=(40, 60)))
train_dataloader = dict(dataset=dict(cache=dict(backbone=backbone)))

load_from = 'similarity-fcos_dinov2-b_large.safetensors'
