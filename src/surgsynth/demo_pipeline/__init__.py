"""`surgsynth demo`: every pipeline on the built-in procedural scene."""
