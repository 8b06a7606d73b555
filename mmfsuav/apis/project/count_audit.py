"""The cells whose count the user has checked, and the estimate of the total that follows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mmfsuav.apis.project.annotation_store import AnnotationStore
from mmfsuav.apis.project.count_estimator import (
    CellCount,
    CellSampler,
    CountEstimate,
    SampleCell,
    compute_cell_size,
    estimate_total,
)
from mmfsuav.apis.project.edit_log import Edit, EditLog, generate_key
from mmfsuav.apis.project.image_registry import ImageRegistry
from mmfsuav.apis.project.records import CheckRecord, ImageRef
from mmfsuav.errors import InputError
from mmfsuav.structures import AnnotatedImage, Window


class AuditQuery(NamedTuple):
    """Asks how many objects of a class have their center in ``window`` of ``picture``."""

    class_id: str
    picture: ImageRef
    cell: SampleCell
    cell_size: int
    population: str
    draw_index: int  # The number of cells counted before this one.

    @property
    def window(self) -> Window:
        return self.cell.window


class CountAudit:
    """Sample cells and store their counts. A count applies only to the images it was drawn from.

    Args:
        log: The project's log.
        registry: Identifies the images.
        annotations: Resolves class names.
        get_population: Returns a digest of the content of the project's current images.
    """

    def __init__(
        self,
        log: EditLog,
        registry: ImageRegistry,
        annotations: AnnotationStore,
        get_population: Callable[[], str],
    ) -> None:
        self._log, self._registry = log, registry
        self._annotations, self._get_population = annotations, get_population

    def ask(self, name: str, searched: Sequence[AnnotatedImage]) -> AuditQuery | None:
        """Sample the next cell to count. Until it is answered, every call returns the same cell.

        Args:
            name: The class name.
            searched: The return value of ``Project.searched``.

        Returns:
            The query, or None if every cell has been counted.
        """
        if not searched:
            raise InputError('searched is empty: no image could be read')
        class_id, class_record = self._annotations.get_class(name)
        records = self.list_checks(class_id)
        cell_size = records[0].cell_size if records else compute_cell_size(searched, name)
        image_refs = [ImageRef(image.path, image.frame) for image in searched]
        indices: dict[ImageRef | None, int] = {ref: i for i, ref in enumerate(image_refs)}
        counted = [
            _to_cell_count(record, indices.get(self._registry.get_image_ref(record.image_key), -1))
            for record in records
        ]
        rng = np.random.default_rng([class_record.audit_round, class_record.order, len(records)])
        cell = CellSampler(searched, name, cell_size).sample_cell(counted, rng)
        if cell is None:
            return None
        image_ref, population = image_refs[cell.image_index], self._get_population()
        return AuditQuery(class_id, image_ref, cell, cell_size, population, len(records))

    def answer(self, question: AuditQuery, count: int) -> Edit:
        """Record that ``count`` objects have their center in the cell of ``question``."""
        if count < 0:
            raise InputError(f'count must not be negative, got {count}')
        with self._log.lock:
            if not self.is_pending(question):
                raise InputError('The cell is already counted, or the images have changed')
            record = CheckRecord(
                self._registry.register_image(question.picture),
                question.class_id,
                question.population,
                question.draw_index,
                question.cell_size,
                question.window,
                question.cell.probability,
                question.cell.candidate_count,
                question.cell.cluster_margin,
                int(count),
            )
            return self._log.apply({generate_key('check'): record.serialize()})

    def is_pending(self, query: AuditQuery) -> bool:
        """Return whether ``query`` is the next cell of its audit."""
        return (
            query.class_id in self._annotations.class_names
            and query.population == self._get_population()
            and query.draw_index == len(self.list_checks(query.class_id))
        )

    def estimate(self, name: str) -> CountEstimate | None:
        """Return the estimated total, or None if the current images have too few checks."""
        records = self.list_checks(self._annotations.get_class(name)[0])
        return estimate_total([_to_cell_count(record, -1) for record in records])

    def is_outdated(self, name: str) -> bool:
        """Return whether the class has counted cells, and all are from another set of images."""
        class_id = self._annotations.get_class(name)[0]
        return bool(self._get_records(class_id)) and not self.list_checks(class_id)

    def clear(self, name: str) -> Edit:
        """Delete the counted cells of a class. The next audit draws an independent sample."""
        with self._log.lock:
            class_id, record = self._annotations.get_class(name)
            record = record._replace(audit_round=record.audit_round + 1)
            deletions = dict.fromkeys(self._get_records(class_id))
            return self._log.apply({**deletions, class_id: record.serialize()})

    def list_checks(self, class_id: str) -> list[CheckRecord]:
        """Return the counted cells of the current images, in the order of their draws."""
        records = self._get_records(class_id).values()
        population = self._get_population() if records else ''
        by_index = {r.draw_index: r for r in records if r.population == population}
        # An undo in another client can leave a gap, which invalidates the later probabilities.
        first_gap = min(set(range(len(by_index) + 1)) - by_index.keys())
        return [by_index[index] for index in range(first_gap)]

    def _get_records(self, class_id: str) -> dict[str, CheckRecord]:
        records = {k: CheckRecord.parse(v) for k, v in self._log.get_entries('check').items()}
        return {key: record for key, record in records.items() if record.class_id == class_id}


def _to_cell_count(record: CheckRecord, image_index: int) -> CellCount:
    draw = record.probability, record.candidate_count, record.cluster_margin
    return CellCount(SampleCell(image_index, record.window, *draw), record.object_count)
