import os
import stat
from contextlib import suppress

import pytest
from helpers import limit_file_size

from mmfsuav.utils.atomic import create_staging_directory, replace_atomically, write_atomically


@pytest.fixture
def path(tmp_path):
    (tmp_path / 'a.bin').write_bytes(b'old')
    return tmp_path / 'a.bin'


def write_ignoring_errors(path, content):
    with replace_atomically(path) as temporary_path, suppress(OSError):
        temporary_path.write_bytes(content)


@pytest.mark.parametrize('write_file', [write_atomically, write_ignoring_errors])
def test_full_disk_keeps_old_file(path, write_file):
    with limit_file_size(1000), pytest.raises(OSError, match=r'a\.bin'):
        write_file(path, bytes(5000))
    assert path.read_bytes() == b'old'
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize('content', [b'', b'new\0'])
def test_write_atomically_writes_exact_content(path, content):
    write_atomically(path, content)
    assert path.read_bytes() == content


def test_replacement_keeps_permissions(path):
    path.chmod(0o640)
    write_atomically(path, b'new')
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_staging_directory_is_not_owner_only(tmp_path):
    """On Windows, files inherit the access control list of a directory with mode 0o700."""
    original_umask = os.umask(0o022)
    try:
        with create_staging_directory(tmp_path) as directory:
            assert stat.S_IMODE(directory.stat().st_mode) & 0o777 == 0o755
    finally:
        os.umask(original_umask)
