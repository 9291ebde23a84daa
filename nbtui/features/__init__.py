"""Convert documents to sparse matrices."""
