"""Read corpora from files, and write them back.

The entry points are `reader.stream_documents` for one pass in bounded memory, `editable.read_corpus` for a
corpus that can be edited and saved, and `append_columns.append_columns` for a copy with computed columns.
"""
