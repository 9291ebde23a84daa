"""One function for each use case, shared by the command line, the app and Python."""
