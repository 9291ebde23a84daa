"""Sources of bytes: local files, standard input, URLs, examples, directories and archives."""
