"""StyleGAN2 (Karras et al., 2020) with DiffAugment or ADA, as in Torkamani-Azar et al."""
