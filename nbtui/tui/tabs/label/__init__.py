"""The Label tab: active learning and keywords."""
