"""Convert strings to term ids."""
