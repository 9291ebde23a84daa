"""The Explore tab: why the model makes a prediction."""
