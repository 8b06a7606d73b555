"""Reading and writing annotation files, results and saved examples."""

from mmfsuav.fileio.annotations.coco import read_coco, write_coco
from mmfsuav.fileio.annotations.dota import DOTA_CLASSES, read_dota
from mmfsuav.fileio.annotations.labelme import read_labelme
from mmfsuav.fileio.annotations.loader import read_labels
from mmfsuav.fileio.annotations.nwpu import NWPU_CLASSES, read_nwpu
from mmfsuav.fileio.annotations.support_loader import load_examples
from mmfsuav.fileio.annotations.support_serialization import save_examples
from mmfsuav.fileio.annotations.support_set import SupportCrop, SupportImage, SupportSet
from mmfsuav.fileio.annotations.voc import VOCFiles, read_voc

__all__ = [
    'DOTA_CLASSES',
    'NWPU_CLASSES',
    'SupportCrop',
    'SupportImage',
    'SupportSet',
    'VOCFiles',
    'load_examples',
    'read_coco',
    'read_dota',
    'read_labelme',
    'read_labels',
    'read_nwpu',
    'read_voc',
    'save_examples',
    'write_coco',
]
