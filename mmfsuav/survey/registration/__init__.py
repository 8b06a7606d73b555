"""Locating overlapping photos on the ground, and finding the boxes that show one object."""
