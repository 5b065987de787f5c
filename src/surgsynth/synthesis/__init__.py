"""Training image generators, sampling from them, and evaluating the samples."""
