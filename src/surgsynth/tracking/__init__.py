"""Tool tracks and motion metrics, from a detector and a video."""
