"""The default synthesis method, `fast`: latent diffusion with a fixed encoder.

A latent is a grid about 16 cells long at any frame size. The encoder is not trained, so the
denoiser and the decoder train concurrently on stationary targets, and neither can collapse.
"""
