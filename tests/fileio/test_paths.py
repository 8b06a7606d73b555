import ntpath
from pathlib import PureWindowsPath

import pytest
from helpers import write_image

from mmfsuav.fileio import paths
from mmfsuav.fileio.annotations import read_labels, write_coco
from mmfsuav.fileio.paths import format_path
from mmfsuav.structures import AnnotatedImage, AnnotationSet


@pytest.mark.parametrize(
    ('path', 'expected'),
    [
        (r'C:\photos\a.jpg', '../photos/a.jpg'),
        (r'c:\Results\day 1\a.jpg', 'day 1/a.jpg'),
        (r'E:\DCIM\a.jpg', 'E:/DCIM/a.jpg'),
        (r'\\server\share\a.jpg', '//server/share/a.jpg'),
    ],
)
def test_format_path_resolves_on_windows(path, expected):
    assert format_path(PureWindowsPath(path), PureWindowsPath(r'C:\results')) == expected
    resolved_path = ntpath.normpath(ntpath.join(r'C:\results', expected))
    assert ntpath.normcase(resolved_path) == ntpath.normcase(path)


def test_coco_file_with_absolute_image_path_round_trips(tmp_path, monkeypatch):
    other_drive = PureWindowsPath('Z:/results')
    monkeypatch.setattr(
        paths, 'format_path', lambda path, _: format_path(PureWindowsPath(path), other_drive)
    )
    write_image(image_path := tmp_path / 'photos/a.png')
    write_coco(
        tmp_path / 'out/a.json', AnnotationSet((), [AnnotatedImage(image_path, 100, 80, ())])
    )
    assert read_labels(tmp_path / 'out/a.json').images[0].path == image_path
