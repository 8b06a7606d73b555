"""Readers and writers of images, annotations and results."""
