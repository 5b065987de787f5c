"""`surgsynth evaluate images`."""
