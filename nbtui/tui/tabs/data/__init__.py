"""The Data tab: the corpus and its problems."""
