"""Instrument detection: the `fast` method, and the YOLOv5n of Torkamani-Azar et al."""
