"""Distill a few-shot detector into a small detector of fixed classes."""
