"""The public functions that read and write annotation files."""

from mmfsuav.fileio.annotations import read_labels, write_coco

__all__ = ['read_labels', 'write_coco']
