"""Counting the objects in videos: camera motion, tracks, line crossings and map positions."""

from mmfsuav.survey.tracking.line_zone_counter import CountingRegion
from mmfsuav.survey.tracking.pipeline import TrackingResult, track_videos
from mmfsuav.survey.tracking.tracker import LOW_SCORE_RATIO
from mmfsuav.survey.tracking.video_detection import CameraMotion, VideoResult, detect_in_video

__all__ = [
    'LOW_SCORE_RATIO',
    'CameraMotion',
    'CountingRegion',
    'TrackingResult',
    'VideoResult',
    'detect_in_video',
    'track_videos',
]
