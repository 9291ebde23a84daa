"""The Evaluate tab: metrics and errors."""
