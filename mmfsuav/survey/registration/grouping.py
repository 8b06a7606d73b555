"""Greedy grouping of boxes, with at most one box of each image in a group."""

from collections.abc import Iterable


class BoxGroups:
    """Disjoint sets of box indices.

    Args:
        image_indices: The image of each box.
    """

    def __init__(self, image_indices: Iterable[int]) -> None:
        self._images = [{image_index} for image_index in image_indices]
        self._members = [[index] for index in range(len(self._images))]
        self._roots = list(range(len(self._images)))

    def get_members(self, index: int) -> list[int]:
        """Return the boxes in the group of box ``index``."""
        return self._members[self._roots[index]]

    def can_merge(self, first: int, second: int) -> bool:
        """Return whether the groups of two boxes have no image in common."""
        return self._images[self._roots[first]].isdisjoint(self._images[self._roots[second]])

    def merge_groups(self, first: int, second: int) -> None:
        """Merge the groups of two boxes, for which ``can_merge`` must hold."""
        smaller, larger = sorted(
            (self._roots[first], self._roots[second]), key=lambda root: len(self._members[root])
        )
        for index in self._members[smaller]:
            self._roots[index] = larger
        self._members[larger] += self._members[smaller]
        self._images[larger] |= self._images[smaller]
        self._members[smaller], self._images[smaller] = [], set()

    def list_groups(self) -> list[list[int]]:
        """Return the groups in order of their first box, each in ascending order."""
        return sorted(sorted(members) for members in self._members if members)
