"""Unpaired translation from footage of a phantom to footage of surgery, in mono or stereo."""
