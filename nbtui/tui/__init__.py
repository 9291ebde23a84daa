"""The terminal app. Until the first frame is drawn it imports neither numpy nor polars."""
