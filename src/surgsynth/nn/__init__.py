"""Layers, losses, optimizers and pretrained backbones that several tasks share."""
