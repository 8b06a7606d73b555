"""Detection of the launcher that started this process, from environment variables."""

import os
import subprocess
from typing import NamedTuple

from mmfsuav.errors import InputError

_FIRST_SLURM_PORT, _SLURM_PORT_COUNT = 20_000, 10_000


class LaunchEnvironment(NamedTuple):
    """The position of this process in a multi-process job, and the address of rank 0."""

    rank: int
    world_size: int
    local_rank: int
    master_address: str
    master_port: int


def read_launch_environment() -> LaunchEnvironment | None:
    """Return the settings that ``torchrun`` or ``srun`` gave this process, or None if it is alone.

    Every task inherits what a batch script exports, such as ``WORLD_SIZE`` or ``RANK``, so the
    variables of a Slurm step take precedence, unless a launcher runs inside the step. A shell from
    ``srun --pty`` is a single process, whatever its task count.
    """
    is_slurm_step = 'SLURM_PROCID' in os.environ and 'SLURM_PTY_PORT' not in os.environ
    task_count = _read_integer('SLURM_STEP_NUM_TASKS', 1) if is_slurm_step else 1
    has_rank = {'RANK', 'MASTER_ADDR', 'MASTER_PORT'} <= os.environ.keys()
    world_size = _read_integer('WORLD_SIZE', 1) if has_rank else 1
    is_torchrun = 'TORCHELASTIC_RUN_ID' in os.environ
    if world_size > 1 and (is_torchrun or task_count == 1):
        return LaunchEnvironment(
            _read_integer('RANK', 0),
            world_size,
            _read_integer('LOCAL_RANK', 0),
            os.environ['MASTER_ADDR'],
            _read_integer('MASTER_PORT', 0),
        )
    if task_count == 1:
        return None
    # The default port depends on the step, so that two steps on one node do not connect.
    step_key = 100 * _read_integer('SLURM_JOB_ID', 0) + _read_integer('SLURM_STEP_ID', 0)
    return LaunchEnvironment(
        _read_integer('SLURM_PROCID', 0),
        task_count,
        _read_integer('SLURM_LOCALID', 0),
        os.environ.get('MASTER_ADDR') or _get_first_slurm_host(),
        _read_integer('MASTER_PORT', _FIRST_SLURM_PORT + step_key % _SLURM_PORT_COUNT),
    )


def _read_integer(name: str, default: int) -> int:
    value = os.environ.get(name)
    try:
        return int(value or default)
    except ValueError:
        raise InputError(f'Environment variable {name} must be an integer; got {value!r}') from None


def _get_first_slurm_host() -> str:
    if _read_integer('SLURM_STEP_NUM_NODES', 0) == 1:
        return '127.0.0.1'
    node_list = os.environ.get('SLURM_STEP_NODELIST') or os.environ.get('SLURM_NODELIST', '')
    try:
        command = ['scontrol', 'show', 'hostname', node_list]
        return subprocess.check_output(command, text=True).split()[0]
    except (OSError, IndexError, subprocess.CalledProcessError) as error:
        raise InputError(
            f'scontrol could not expand the Slurm node list {node_list!r} ({error}); '
            'set MASTER_ADDR to the host name of the first node'
        ) from error
