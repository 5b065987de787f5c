"""A procedurally rendered surgical scene with exact boxes and disparity."""
