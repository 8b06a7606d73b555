import os

import pytest

from mmfsuav.errors import InputError
from mmfsuav.utils.launcher import LaunchEnvironment, read_launch_environment

MASTER = dict(MASTER_ADDR='127.0.0.1', MASTER_PORT='1234')
SLURM_STEP = dict(SLURM_STEP_NUM_TASKS='4', SLURM_PROCID='3', SLURM_LOCALID='1')
TORCHRUN = dict(MASTER, TORCHELASTIC_RUN_ID='none', RANK='5', WORLD_SIZE='8', LOCAL_RANK='2')


def read_with(monkeypatch, variables):
    with monkeypatch.context() as patch:
        patch.setattr(os, 'environ', variables)
        return read_launch_environment()


@pytest.mark.parametrize(
    ('variables', 'expected'),
    [
        pytest.param(TORCHRUN, (5, 8, 2), id='torchrun'),
        pytest.param(TORCHRUN | SLURM_STEP, (5, 8, 2), id='torchrun inside srun'),
        pytest.param(dict(MASTER, RANK='1', WORLD_SIZE='2'), (1, 2, 0), id='manual launch'),
        pytest.param(MASTER | SLURM_STEP, (3, 4, 1), id='srun'),
        pytest.param(MASTER | SLURM_STEP | dict(WORLD_SIZE='4'), (3, 4, 1), id='sbatch exports'),
        pytest.param(
            MASTER | SLURM_STEP | dict(WORLD_SIZE='4', RANK='0'), (3, 4, 1), id='inherited RANK'
        ),
    ],
)
def test_read_launch_environment_finds_rank(monkeypatch, variables, expected):
    assert read_with(monkeypatch, variables) == LaunchEnvironment(*expected, '127.0.0.1', 1234)


@pytest.mark.parametrize(
    'variables',
    [
        pytest.param({}, id='no launcher'),
        pytest.param(MASTER | SLURM_STEP | dict(SLURM_PTY_PORT='1'), id='srun --pty'),
        pytest.param(
            dict(MASTER, WORLD_SIZE='2', SLURM_NTASKS='2', SLURM_PROCID='0'), id='no srun'
        ),
        pytest.param(SLURM_STEP | dict(SLURM_STEP_NUM_TASKS='1'), id='one task'),
        pytest.param(TORCHRUN | dict(RANK='0', WORLD_SIZE='1'), id='one torchrun process'),
    ],
)
def test_read_launch_environment_returns_none_for_single_process(monkeypatch, variables):
    assert read_with(monkeypatch, variables) is None


def test_slurm_steps_on_one_node_get_distinct_ports(monkeypatch):
    launches = [
        read_with(
            monkeypatch,
            dict(SLURM_STEP, SLURM_STEP_NUM_NODES='1', SLURM_JOB_ID=job, SLURM_STEP_ID=step),
        )
        for job, step in [('70', '0'), ('70', '1'), ('71', '0')]
    ]
    assert {launch.master_address for launch in launches} == {'127.0.0.1'}
    assert len({launch.master_port for launch in launches}) == 3


def test_read_launch_environment_names_invalid_variable(monkeypatch):
    with pytest.raises(InputError, match=r"WORLD_SIZE must be an integer; got '2\(x2\)'"):
        read_with(monkeypatch, TORCHRUN | dict(WORLD_SIZE='2(x2)'))
