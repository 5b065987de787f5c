"""The default method, `fast`: a small U-Net whose residual is added to the full-size image."""
