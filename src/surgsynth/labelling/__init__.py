"""The `label` command: a page for drawing boxes, and a detector that learns to propose them."""
