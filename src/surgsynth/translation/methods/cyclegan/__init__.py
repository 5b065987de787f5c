"""The cross-domain conditional GAN of Engelhardt et al., and its CycleGAN baseline."""
