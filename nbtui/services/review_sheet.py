"""Write the result of an audit as a table for someone to review."""

from pathlib import Path

import polars as pl

from nbtui.core.files import OutputKind
from nbtui.core.label_sets import LabelSet
from nbtui.corpus.deliverables import make_table_kind, write_review_table
from nbtui.corpus.documents import deduplicate_names
from nbtui.corpus.editable import Corpus
from nbtui.evaluation.label_audit import DuplicateRow, LabelErrorRow
from nbtui.evaluation.multi_label_audit import LabelSetErrorRow
from nbtui.services.audit import AuditResult

_REVIEW_COLUMN = "reviewed_label"


def make_review_sheet_kind() -> OutputKind:
    """Describe to the output guard a review sheet that nobody has filled in."""
    return make_table_kind(
        f"an earlier review sheet with an empty {_REVIEW_COLUMN} column",
        lambda frame: _REVIEW_COLUMN in frame.columns and (frame[_REVIEW_COLUMN] == "").all(),
    )


def write_review_sheet(corpus: Corpus, result: AuditResult, path: Path) -> list[str]:
    """Write the rows of `result` with an empty column to fill in, and then their other cells in `corpus`."""
    records = list(map(_build_record, result))
    names = list(records[0]) if records else ["document", "text", "label"]
    columns = [pl.Series([record[name] for record in records]) for name in names]
    columns = [column.cast(pl.String) if column.dtype == pl.Null else column for column in columns]
    columns.append(pl.Series([None] * len(records), dtype=pl.String))
    extra_columns = corpus.documents.extra_columns
    indices = pl.Series([row.document - 1 for row in result], dtype=pl.Int64)
    columns += [column.gather(indices) for column in extra_columns.values()]
    unique_names = deduplicate_names([*names, _REVIEW_COLUMN, *extra_columns])
    return write_review_table(corpus, pl.DataFrame(dict(zip(unique_names, columns, strict=True))), path)


def _build_record(row: LabelErrorRow | DuplicateRow) -> dict[str, object]:
    record: dict[str, object] = {"document": row.document, "text": row.text}
    if isinstance(row, LabelSetErrorRow):
        issue = f"{row.kind}: {row.label}"
        return record | {"label": str(LabelSet(row.labels)), "issue": issue, "suggested": str(row.suggested)}
    record["label"] = row.label and str(row.label)
    if isinstance(row, LabelErrorRow):
        return record | {"suggested": row.suggested}
    return {"group": row.group, **record, "conflicting": row.conflicting, "near": row.near}
