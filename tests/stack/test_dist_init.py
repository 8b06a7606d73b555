import socket

import pytest
from torch import distributed

from mmfsuav.errors import InputError
from mmfsuav.stack.dist_init import join_process_group
from mmfsuav.utils.launcher import LaunchEnvironment


def find_free_port():
    with socket.socket() as listener:
        listener.bind(('127.0.0.1', 0))
        return listener.getsockname()[1]


def test_join_process_group_times_out_without_other_tasks(capsys):
    launch = LaunchEnvironment(0, 2, 0, '127.0.0.1', find_free_port())
    with pytest.raises(InputError, match=r'group of 2 processes .* within 0\.5 s'):
        join_process_group(launch, timeout_seconds=0.5)
    assert 'Waiting for 2 processes' in capsys.readouterr().err
    assert not distributed.is_initialized()
