"""Size limits above which input is rejected, so that it cannot exhaust memory."""

MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_CLASSES = 10_000
MAX_TERM_CLASS_PAIRS = 50_000_000  # Non-zero entries of the class-term matrix.
MAX_DOCUMENT_TERM_PAIRS = 50_000_000  # Non-zero word and n-gram entries of the document-term matrix.
MAX_SEMI_SUPERVISED_CELLS = 30_000_000  # Bounds both classes × documents and classes × terms.
MAX_UNCOMPRESSED_BYTES = 2**30
MAX_JSON_DEPTH = 64
MAX_COLUMNS = 10_000
MAX_SHEET_CELLS = 20_000_000

# Text compresses about 4:1. Data that exceeds both this ratio and this size is a decompression bomb.
MAX_COMPRESSION_RATIO = 200
MIN_RATIO_CHECK_BYTES = 64 * 2**20

# Unlike JSON Lines, a JSON document is parsed in one step, which takes many times its size in memory.
MAX_JSON_DOCUMENT_BYTES = 256 * 2**20

# The limits of one Excel worksheet.
MAX_EXCEL_ROWS = 2**20
MAX_EXCEL_COLUMNS = 2**14
MAX_EXCEL_CELL_CHARACTERS = 2**15 - 1
