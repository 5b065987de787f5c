"""Readers and writers for the bounding box formats of labelling tools."""
