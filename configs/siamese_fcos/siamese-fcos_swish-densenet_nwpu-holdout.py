# For tuning hyperparameters without the test images or the novel classes: two base classes are
# treated as novel, and a quarter of the training images are the test set.
_base_ = './siamese-fcos_swish-densenet_nwpu.py'

data = dict(
    novel_classes=['ship', 'tennis-court'],
    excluded_classes=['airplane', 'storage-tank', 'vehicle'],
    holdout=0.25,
)
