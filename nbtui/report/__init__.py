"""Format results as text. Nothing here computes a result."""
