# For choosing settings without the test images or either split's novel classes: three other classes
# serve as novel, and a quarter of the training images as the test set.
_base_ = './similarity-fcos_dinov2-s_common.py'

novel = ['ship', 'basketball-court', 'bridge']
others = ['airplane', 'storage-tank', 'baseball-diamond', 'tennis-court', 'ground-track-field']
split = dict(novel_classes=novel, excluded_classes=[*others, 'harbor', 'vehicle'], holdout=0.25)
model = dict(supports=split)
train_dataloader = dict(dataset=dict(novel_classes=novel))
test_dataloader = dict(dataset=split)

train_cfg = dict(max_iters=3000)
