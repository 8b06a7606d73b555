# Trains a head from scratch, on no class that is novel in either split of NWPU VHR-10.
_base_ = './similarity-fcos_dinov2-s_nwpu-paper.py'

novel_classes = ['airplane', 'storage-tank', 'vehicle', 'baseball-diamond', 'tennis-court']
train_dataloader = dict(dataset=dict(novel_classes=novel_classes))

load_from = None
train_cfg = dict(max_iters=20_000)
optim_wrapper = dict(optimizer=dict(lr=0.004))
