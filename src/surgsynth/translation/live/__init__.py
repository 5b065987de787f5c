"""`surgsynth live`"""
