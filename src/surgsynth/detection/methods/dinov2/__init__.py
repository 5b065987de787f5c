"""`dinov2`, the accurate detector: an anchor-free head on a mostly frozen DINOv2 ViT-S/14."""
