"""Instrument masks from boxes, and copy-paste augmentation with the segmented instruments.

Image points and directions are complex numbers, x + iy in pixels, so a product rotates and scales.
"""
