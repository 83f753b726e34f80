"""What parties hide from each other, and the audit of what they do not."""
