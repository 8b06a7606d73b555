"""Distribution of a job over the processes that torchrun or srun started."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmfsuav.errors import InputError, log_warning
from mmfsuav.utils.launcher import read_launch_environment


class ProcessGroup:
    """The processes of a job. By default it is this process alone.

    Args:
        rank: The index of this process.
        world_size: The number of processes.
        device: The GPU that this process should use, if there is one.
    """

    def __init__(self, rank: int = 0, world_size: int = 1, device: str | None = None) -> None:
        self.rank, self.world_size, self.device = rank, world_size, device

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the outputs."""
        return self.rank == 0

    def all_gather[Item](self, item: Item) -> list[Item]:
        """Return the ``item`` of each process, by rank. Every process must call it."""
        if self.world_size == 1:
            return [item]
        from torch import distributed

        items: list[Any] = [None] * self.world_size
        distributed.all_gather_object(items, item)
        return items

    def distribute_jobs[Job, Result](
        self, jobs: Sequence[Job], run_jobs: Callable[[list[Job]], list[Result]]
    ) -> list[Result]:
        """Return ``run_jobs(jobs)`` in every process. Each runs a part; rank 0 has the first job.

        An ``InputError`` or ``OSError`` in one process is raised in all of them.
        """
        local_results: list[Result] | Exception
        try:
            local_results = run_jobs(list(jobs[self.rank :: self.world_size]))
        except (InputError, OSError) as error:
            local_results = error
        results: list[Any] = [None] * len(jobs)
        for rank, rank_results in enumerate(self.all_gather(local_results)):
            if isinstance(rank_results, Exception):
                raise rank_results
            results[rank :: self.world_size] = rank_results
        return results


@contextmanager
def init_process_group(command: str) -> Iterator[ProcessGroup]:
    """Join the processes that a launcher started, if there are any.

    Args:
        command: This process's arguments. Processes whose arguments differ work alone.
    """
    if (launch := read_launch_environment()) is None:
        yield ProcessGroup()
        return
    import torch  # A single process imports it only after its arguments have been checked.

    from mmfsuav.stack.dist_init import join_process_group

    join_process_group(launch)
    try:
        gpu_count = torch.cuda.device_count()
        device = f'cuda:{launch.local_rank % gpu_count}' if gpu_count else None
        group = ProcessGroup(launch.rank, launch.world_size, device)
        if len(set(group.all_gather(command))) > 1:
            log_warning('the processes were given different arguments, so each works alone')
            group = ProcessGroup(device=device)
        yield group
    finally:
        torch.distributed.destroy_process_group()
