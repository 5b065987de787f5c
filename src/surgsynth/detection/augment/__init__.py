"""`surgsynth augment`: copy-paste augmentation of a labelled dataset, and its ablation."""
