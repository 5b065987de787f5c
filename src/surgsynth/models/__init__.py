"""Stored models: specs, configs, the method registry and serialization. No training code."""
