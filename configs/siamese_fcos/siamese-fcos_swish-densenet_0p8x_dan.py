# Table 4: trained and tested at 0.8 of the original resolution.
_base_ = './siamese-fcos_swish-densenet_dan.py'

_base_.model.supports.pipeline[2].scale_factor = 0.8
_base_.train_dataloader.dataset.pipeline[2].scale_factor = 0.8
_base_.val_dataloader.dataset.pipeline[1].scale_factor = 0.8
_base_.test_dataloader.dataset.pipeline[1].scale_factor = 0.8
