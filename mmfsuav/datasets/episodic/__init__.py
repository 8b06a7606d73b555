"""Episodic training data for the similarity model."""
