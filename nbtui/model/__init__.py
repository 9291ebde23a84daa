"""Model parameters, inference and the .NB file."""
