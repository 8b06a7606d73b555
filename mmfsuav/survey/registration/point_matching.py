"""Matching the detections of two photos by their arrangement, where the ground has no texture.

Hypotheses are similarity transforms that align one or two pairs of detections. The best ones are
refined, and compared by their Bayesian evidence against the photos having nothing in common.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
import shapely

from mmfsuav.survey.registration.geometry import to_xy

_UNMATCHED_PROBABILITY = 0.25  # of a detection in the overlap: it is false, missed or moving
_MAX_SOURCE_POINTS, _MAX_TARGET_POINTS, _MAX_SOURCE_EDGES = 16, 40, 30
_MAX_HYPOTHESES, _MAX_REFINED_HYPOTHESES = 400, 6
_MAX_SQUARED_MAHALANOBIS = 14
_MAX_SCALE_CHANGE = 0.2
_INLIER_RADIUS = 3  # in standard deviations
_DENSITY_NEIGHBORS = 4
_MIN_COMPARED_POINTS = 3
_MIN_EVIDENCE_RATIO, _MIN_EVIDENCE_GAP = 0.25, 4  # for a candidate to compete with the best


class PointSet(NamedTuple):
    """The detections of one photo."""

    points: np.ndarray  # (N,) complex, on the ground
    labels: np.ndarray  # (N,) class indices
    region: shapely.Polygon  # in which an object would have been detected


class TransformPrior(NamedTuple):
    """A Gaussian on (a, t), which move a point z to z + a * (z - center) + t."""

    center: complex
    mean: np.ndarray  # (2,) complex
    covariance: np.ndarray  # (2, 2) complex


class PointMatch(NamedTuple):
    """The most probable correspondence between two point sets."""

    indices: np.ndarray  # (2, N) into the source and the target
    evidence: float  # logarithm of the Bayes factor against no correspondence
    margin: float  # logarithm of the odds against the best conflicting correspondence


def match_point_sets(
    source: PointSet, target: PointSet, prior: TransformPrior, deviation: float
) -> PointMatch | None:
    """Find the correspondence between two photos' detections that ``prior`` makes most probable.

    Args:
        source: The points to transform.
        target: The points to align them with.
        prior: The distribution of the transform.
        deviation: The standard deviation of each coordinate of a true pair's offset.

    Returns:
        None if no transform aligns any points.
    """
    matcher = _Matcher(source, target, prior, deviation)
    candidates = list(filter(None, map(matcher.refine_transform, matcher.propose_transforms())))
    if not candidates:
        return None
    # On a regular grid every shift by one cell fits, and the one with the largest overlap has the
    # most evidence. So the serious candidates are compared on an equal number of points.
    best_evidence = max(candidate.evidence for candidate in candidates)
    min_evidence = min(best_evidence * _MIN_EVIDENCE_RATIO, best_evidence - _MIN_EVIDENCE_GAP)
    candidates = [candidate for candidate in candidates if candidate.evidence >= min_evidence]
    point_count = min(candidate.point_count for candidate in candidates)
    point_count = max(point_count, _MIN_COMPARED_POINTS)
    scores = [
        candidate.evidence - candidate.likelihood * max(1 - point_count / candidate.point_count, 0)
        for candidate in candidates
    ]
    best = candidates[int(np.argmax(scores))]
    best_pairs = set(map(tuple, best.indices.T.tolist()))
    conflicting_scores = [
        score
        for score, (indices, *_) in zip(scores, candidates, strict=True)
        if 2 * len(best_pairs.intersection(map(tuple, indices.T.tolist()))) < indices.shape[1]
    ]
    margin = max(scores) - max(conflicting_scores, default=-np.inf)
    return PointMatch(best.indices, best.evidence, min(margin, best.evidence))


class _Candidate(NamedTuple):
    indices: np.ndarray
    evidence: float
    likelihood: float  # the part of the evidence that is a sum over the points
    point_count: float  # in the overlap, matched or not


class _Matcher:
    def __init__(
        self, source: PointSet, target: PointSet, prior: TransformPrior, deviation: float
    ) -> None:
        self.source, self.target, self.prior = source, target, prior
        self.variance = 2 * deviation**2  # of a complex offset
        self.radius = _INLIER_RADIUS * deviation
        self.precision = np.linalg.inv(prior.covariance)
        self.design = np.c_[source.points - prior.center, np.ones(len(source.points))]
        self.tree = scipy.spatial.KDTree(to_xy(target.points))
        # The density is local, since a chance match is far more likely in a herd than outside it.
        neighbor_count = min(_DENSITY_NEIGHBORS, len(target.points) - 1)
        self.densities = np.full(len(target.points), 1 / target.region.area)
        if neighbor_count:
            radii = self.tree.query(self.tree.data, [neighbor_count + 1])[0][:, 0]
            self.densities += neighbor_count / (np.pi * (radii + self.radius) ** 2)

    def propose_transforms(self) -> list[np.ndarray]:
        """Return a few distinct transforms that align many of the points near the center."""
        sources = np.argsort(np.abs(self.design[:, 0]))[:_MAX_SOURCE_POINTS]
        targets = np.argsort(np.abs(self.target.points - self.prior.center))[:_MAX_TARGET_POINTS]
        arms, mean = self.design[sources, 0], self.prior.mean
        offsets = self.target.points[targets] - self.source.points[sources, None]
        # Each single pair, with the prior's rotation and scale.
        shifts = (offsets - mean[0] * arms[:, None]).ravel()
        transforms = [np.c_[np.full(len(shifts), mean[0]), shifts]]
        # Each two pairs.
        edges = np.array(list(combinations(range(len(sources)), 2)), int).reshape(-1, 2)
        edges = edges[np.abs(arms[edges[:, 0]] - arms[edges[:, 1]]) > self.radius]
        first, second = edges[:: len(edges) // _MAX_SOURCE_EDGES + 1].T
        lengths = (arms[first] - arms[second])[:, None, None]
        factors = (offsets[first, :, None] - offsets[second, None, :]) / lengths
        shifts = offsets[first, :, None] - factors * arms[first, None, None]
        transforms.append(np.c_[factors.ravel(), shifts.ravel()])

        hypotheses = np.concatenate(transforms)
        hypotheses = hypotheses[np.abs(np.abs(1 + hypotheses[:, 0]) - 1) < _MAX_SCALE_CHANGE]
        penalties = self._compute_penalties(hypotheses)
        # A prior that leaves the rotation open needs more hypotheses.
        limit = _MAX_HYPOTHESES * (10 if self.prior.covariance[0, 0].real > 0.1 else 1)
        order = np.argsort(penalties)[:limit]
        order = order[penalties[order] < 2 * _MAX_SQUARED_MAHALANOBIS]
        moved = self.source.points[sources] + hypotheses[order] @ self.design[sources].T
        distances = self.tree.query(to_xy(moved), distance_upper_bound=2 * self.radius)[0]
        inlier_weights = np.exp(-(distances**2) / (2 * self.variance))
        is_inside = shapely.contains_xy(self.target.region, moved.real, moved.imag)
        point_counts = np.maximum(is_inside, inlier_weights).sum(axis=1)
        # Roughly the evidence, for a bounded number of points.
        scores = 4 * inlier_weights.sum(axis=1) - point_counts
        scores = scores * 8 / np.maximum(point_counts, 8) - penalties[order]
        selected: list[np.ndarray] = []
        while len(selected) < _MAX_REFINED_HYPOTHESES and np.isfinite(scores).any():
            best = int(scores.argmax())
            selected.append(hypotheses[order[best]])
            scores[np.abs(moved - moved[best]).mean(axis=1) < self.radius] = -np.inf
        return selected

    def refine_transform(self, transform: np.ndarray) -> _Candidate | None:
        """Alternate between matching and fitting, and evaluate the result."""
        for _ in range(3):
            sources, targets = self._find_inliers(transform)
            if not len(sources):
                return None
            design = self.design[sources]
            offsets = self.target.points[targets] - self.source.points[sources]
            precision = self.precision + design.conj().T @ design / self.variance
            innovation = design.conj().T @ (offsets - design @ self.prior.mean) / self.variance
            transform = self.prior.mean + np.linalg.solve(precision, innovation)
        moved = self.source.points + self.design @ transform
        factor, shift = 1 + transform[0], transform[1] - transform[0] * self.prior.center
        unmatched_counts = []
        for points, matched, region in (
            (moved, sources, self.target.region),
            ((self.target.points - shift) / factor, targets, self.source.region),
        ):
            is_inside = shapely.contains_xy(region, points.real, points.imag)
            unmatched_counts.append(is_inside.sum() - is_inside[matched].sum())
        unmatched_count = np.mean(unmatched_counts)
        squared_errors = np.abs(offsets - design @ transform) ** 2 / self.variance
        ratios = (1 - _UNMATCHED_PROBABILITY) / (np.pi * self.variance * self.densities[targets])
        likelihood = (np.log(ratios) - squared_errors).sum()
        likelihood += unmatched_count * np.log(_UNMATCHED_PROBABILITY)
        penalty = self._compute_penalties(transform[None])[0]
        complexity = np.linalg.slogdet(self.prior.covariance @ precision)[1]
        evidence, point_count = likelihood - penalty - complexity, len(sources) + unmatched_count
        return _Candidate(np.stack([sources, targets]), evidence, likelihood, point_count)

    def _compute_penalties(self, transforms: np.ndarray) -> np.ndarray:
        """Return the negative logarithm of the prior density of (H, 2) ``transforms``."""
        offsets = transforms - self.prior.mean
        return (offsets.conj() * (offsets @ self.precision.T)).sum(axis=1).real

    def _find_inliers(self, transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, nearest = self.tree.query(to_xy(self.source.points + self.design @ transform))
        is_inlier = (distances < self.radius) & (self.source.labels == self.target.labels[nearest])
        sources = np.flatnonzero(is_inlier)
        sources = sources[np.argsort(distances[sources])]
        targets, first_indices = np.unique(nearest[sources], return_index=True)
        return sources[first_indices], targets
