"""`prepare`: frame extraction, quality filters, deduplication and split assignment."""
