"""Evaluation metrics and statistics, as functions of arrays and tensors."""
