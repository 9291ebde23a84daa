"""`REVIEW_ROWS` in every supported format and text layout, and builders for the binary formats."""

import gzip
import io
import json
import zipfile

import polars as pl
import xlsxwriter

from tests.corpus.helpers import REVIEW_ROWS, format_template_rows

CSV_ROWS = format_template_rows("{text},{label}")
REVIEW_CSV = "text,label\n" + CSV_ROWS
REVIEW_OBJECTS = [{"text": text, "label": label} for text, label in REVIEW_ROWS]
REVIEW_FRAME = pl.DataFrame(REVIEW_OBJECTS)
CLASS_DIRECTORY_FILES = {f"{label}/{index}.txt": text for index, (text, label) in enumerate(REVIEW_ROWS)}


def build_zip(files):
    """Return the bytes of a zip archive. `files` maps member names to contents."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def build_workbook(**sheets):
    """Return the bytes of an .xlsx file. `sheets` maps sheet names to rows."""
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return buffer.getvalue()


ARFF_HEADER = "% films\n@RELATION r\n@attribute 'the text' string\n@attribute c {pos,neg}\n@data\n"
REVIEWS_BY_FORMAT = {
    "JSON array": json.dumps(REVIEW_OBJECTS, indent=2),
    "JSON arrays": json.dumps([["text", "label"], *REVIEW_ROWS]),
    "JSON wrapper": json.dumps({"version": 1, "data": REVIEW_OBJECTS}),
    "JSON columns": json.dumps(REVIEW_FRAME.to_dict(as_series=False)),
    "JSON indexed columns": json.dumps({column.name: dict(enumerate(column)) for column in REVIEW_FRAME}),
    "JSON split": json.dumps({"columns": ["text", "label"], "index": list(range(6)), "data": REVIEW_ROWS}),
    "JSON Lines of lists": format_template_rows(
        '{{"text": "{text}", "labels": ["{label}"], "score": NaN}}\r\n'
    ),
    "Parquet": build_parquet(
        REVIEW_FRAME.with_columns(pl.col("label").cast(pl.Categorical), tags=pl.lit([1, 2]))
    ),
    "xlsx": build_workbook(Notes=[["read me"]], Data=[["Reviews"], [], ["text", "label"], *REVIEW_ROWS]),
    "xlsx with no header": build_workbook(Data=REVIEW_ROWS),
    "ARFF": ARFF_HEADER + format_template_rows("'{text}', {label}\n% remark"),
    "gzip": gzip.compress(REVIEW_CSV.encode()),
    "gzip Parquet": gzip.compress(build_parquet(REVIEW_FRAME)),
    "zip": build_zip(
        {"data/reviews.csv": REVIEW_CSV, "README.md": "Hello", "__MACOSX/data/._reviews.csv": "x"}
    ),
    "zip of a workbook": build_zip({"reviews.xlsx": build_workbook(Data=REVIEW_ROWS)}),
    "zip of gzip": build_zip({"reviews.csv.gz": gzip.compress(REVIEW_CSV.encode())}),
}

REVIEWS_BY_TEXT_LAYOUT = {
    "header": "text,label\n" + CSV_ROWS,
    "no header": CSV_ROWS,
    "label first": format_template_rows("{label},{text}"),
    "shouted names": " LABEL , Text \n" + format_template_rows("{label},{text}"),
    "German names": "Satz;Klasse\n" + format_template_rows("{text};{label}"),
    "unknown names": "Ndinyore,Rudzi\n" + CSV_ROWS,
    "pandas numbers": "0,1\n" + CSV_ROWS,
    "BOM": "\ufefftext,label\n" + CSV_ROWS,
    "BOM and quote": "\ufeff" + format_template_rows('"{text}","{label}"'),
    "CRLF": format_template_rows("{text},{label}", end="\r\n"),
    "CR": "text,label\r" + format_template_rows("{text},{label}", end="\r"),
    "doubled CR": format_template_rows("{text},{label}", end="\r\r\n"),
    "no last line end": CSV_ROWS.rstrip(),
    "blank rows": "\n\ntext,label\n\n" + format_template_rows("{text},{label}\n,\n  \n"),
    "title": "Film reviews\nExported 3 May, by Ana\n\ntext,label\n" + CSV_ROWS,
    "padded title": "Film reviews,\n,\nNdinyore,Rudzi\n" + CSV_ROWS,
    "sep line": "sep=;\ntext;label\n" + format_template_rows("{text};{label}"),
    "space after": "label, text\n" + format_template_rows('{label}, "{text}"'),
    "tabs": format_template_rows("{text}\t{label}"),
    "bars": format_template_rows("{label}|{text}"),
    "apostrophes": "'text','label'\n" + format_template_rows("'{text}','{label}'"),
    "index": ",text,label\n" + format_template_rows("{n},{text},{label}"),
    "index and no header": format_template_rows("{n},{text},{label}"),
    "R row names": '"text","label"\n' + format_template_rows('"{n}","{text}","{label}"'),
    "trailing separator": "text,label\n" + format_template_rows("{text},{label},"),
    "trailing columns": "text,label,,\n" + format_template_rows("{text},{label},,"),
    "header again": "text,label\n" + format_template_rows("{text},{label}\ntext,label"),
    "label space text": format_template_rows("{label} {text}"),
    "label space text with names": "label text\n" + format_template_rows("{label} {text}"),
    "text space label": format_template_rows("{text} {label}"),
    "no-break space": format_template_rows("{label}\xa0{text}"),
    "label colon text": format_template_rows("{label}: {text}"),
    "text dash label": format_template_rows("{text} - {label}"),
    "fastText": format_template_rows("__label__{label} {text}"),
    "fastText label last": format_template_rows("{text}\t__label__{label}"),
    "JSON Lines": format_template_rows('{{"id": {n}, "text": "{text}", "label": "{label}"}}'),
}
