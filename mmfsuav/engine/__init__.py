"""Registered loops, hooks and optimizers."""

from mmfsuav.engine.broadcast_buffers_hook import ShareBuffersHook
from mmfsuav.engine.muon import build_conv_muon
from mmfsuav.engine.proposal_hook import ProposalHook
from mmfsuav.engine.tiled_loops import SearchTestLoop, SearchValLoop
from mmfsuav.engine.timed_loop import TimedTrainLoop

__all__ = [
    'ProposalHook',
    'SearchTestLoop',
    'SearchValLoop',
    'ShareBuffersHook',
    'TimedTrainLoop',
    'build_conv_muon',
]
