"""Synthetic objects and scenes, for training, the demo and tests."""
