"""Blinded reader studies: creation, serving, answer import and analysis."""
