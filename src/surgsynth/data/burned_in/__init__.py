"""Detection and masking of text that a recorder has burned into the frames."""
