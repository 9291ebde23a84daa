"""The Tune tab: hyperparameter search."""
