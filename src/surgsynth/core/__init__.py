"""Value types that every layer shares: frames, boxes, sizes and stereo layouts."""
