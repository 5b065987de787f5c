"""`fast`, the default detector: an anchor-free head on a pretrained MobileNetV3."""
