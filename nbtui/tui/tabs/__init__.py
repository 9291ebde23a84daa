"""The tabs of the main screen, one package each."""
