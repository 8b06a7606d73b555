"""List the test images of NWPU VHR-10 whose scene overlaps that of a training image."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmfsuav.datasets.sources import load_sources
from mmfsuav.fileio.images import read_image

MAX_KEYPOINTS = 1200
CANDIDATE_COUNT = 4  # training images that are verified for each test image
MIN_INLIERS = 25
FLANN_INDEX_KDTREE = 1


class Features(NamedTuple):
    points: np.ndarray
    descriptors: np.ndarray


def extract_features(path: Path) -> Features:
    """Return the SIFT features of an image at half its resolution."""
    gray = cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY)
    downscaled = cv2.resize(gray, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.SIFT.create(MAX_KEYPOINTS).detectAndCompute(downscaled, None)
    return Features(np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors)


def count_inliers(query: Features, train: Features) -> int:
    """Count the matches that pass the ratio test and fit one similarity transform."""
    matches = {
        first.trainIdx: first.queryIdx
        for first, second in cv2.BFMatcher().knnMatch(query.descriptors, train.descriptors, 2)
        if first.distance < 0.75 * second.distance
    }
    if len(matches) < MIN_INLIERS:
        return 0
    query_points, train_points = query.points[list(matches.values())], train.points[list(matches)]
    _, inlier_mask = cv2.estimateAffinePartial2D(query_points, train_points)
    return int(inlier_mask.sum())


def main() -> None:
    source = load_sources(Path(os.environ.get('MMFSUAV_DATA', 'data')), [dict(format='nwpu')])
    train_features = [extract_features(image.path) for image in source.train]
    matcher = cv2.FlannBasedMatcher(dict(algorithm=FLANN_INDEX_KDTREE, trees=4), dict(checks=64))
    matcher.add([features.descriptors for features in train_features])
    overlapping_ids = []
    for image in source.test:
        features = extract_features(image.path)
        votes = Counter(
            match.imgIdx
            for *nearest, farthest in matcher.knnMatch(features.descriptors, 4)
            for match in nearest
            if match.distance < 0.7 * farthest.distance
        )
        inlier_counts = {
            source.train[index].path.stem: inlier_count
            for index, _ in votes.most_common(CANDIDATE_COUNT)
            if (inlier_count := count_inliers(features, train_features[index])) >= MIN_INLIERS
        }
        if inlier_counts:
            print(image.path.stem, inlier_counts)
            overlapping_ids.append(int(image.path.stem))
    print(f'"shared_ground": {overlapping_ids}')


if __name__ == '__main__':
    main()
