"""Datasets and streaming sources: discovery, loading, caching and sharding."""
