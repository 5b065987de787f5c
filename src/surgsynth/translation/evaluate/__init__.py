"""`surgsynth evaluate translation`"""
