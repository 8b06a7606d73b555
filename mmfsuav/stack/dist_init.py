"""Gloo process groups. mmengine's launchers select a CUDA device even if there is none."""

import sys
from datetime import timedelta
from typing import Any
from unittest.mock import patch

from mmengine.dist import init_dist
from torch import distributed

from mmfsuav.errors import InputError
from mmfsuav.utils.launcher import LaunchEnvironment

JOIN_TIMEOUT_SECONDS = 300
# A process may wait in a collective for as long as another needs for all of its files.
_COLLECTIVE_TIMEOUT = timedelta(days=30)


def start_gloo(launcher: str, backend: str = 'gloo', **options: Any) -> None:
    """Call mmengine's ``init_dist`` without a GPU. ``backend`` is always replaced with gloo."""
    # The Slurm launcher also takes each rank modulo the GPU count.
    with patch('torch.cuda.set_device'), patch('torch.cuda.device_count', return_value=1):
        init_dist(launcher, 'gloo', **options)


def join_process_group(
    launch: LaunchEnvironment, timeout_seconds: float = JOIN_TIMEOUT_SECONDS
) -> None:
    """Initialize the default process group, with the gloo backend.

    Args:
        launch: The result of ``read_launch_environment``.
        timeout_seconds: The maximum wait for the other processes to start. Later collective
            operations are not subject to it.

    Raises:
        InputError: If some process does not join within ``timeout_seconds``.
    """
    rank, world_size = launch.rank, launch.world_size
    address = f'{launch.master_address}:{launch.master_port}'
    if rank == 0:
        print(f'Waiting for {world_size} processes to join at {address}', file=sys.stderr)
    try:
        timeout = timedelta(seconds=timeout_seconds)
        store, *_ = next(
            distributed.rendezvous(f'tcp://{address}', rank, world_size, timeout=timeout)
        )
        store.set(f'mmfsuav/joined/{rank}', '')
        store.wait([f'mmfsuav/joined/{index}' for index in range(world_size)], timeout)
    except distributed.DistError as error:
        raise InputError(
            f'Rank {rank} could not join a group of {world_size} processes at {address} within '
            f'{timeout_seconds:g} s ({str(error).splitlines()[0]}). Run the command in every task, '
            'or unset SLURM_STEP_NUM_TASKS and WORLD_SIZE to run a single process'
        ) from error
    distributed.init_process_group(
        'gloo', store=store, rank=rank, world_size=world_size, timeout=_COLLECTIVE_TIMEOUT
    )
