"""Readers and writers for images, video, annotations, tables and config files."""
