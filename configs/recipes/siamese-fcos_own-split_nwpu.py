# A custom base and novel split. Every class that is not named is a base class.
_base_ = '../siamese_fcos/siamese-fcos_swish-densenet_nwpu.py'

data = dict(novel_classes=['ship', 'harbor'], excluded_classes=['bridge'], shots=5)
