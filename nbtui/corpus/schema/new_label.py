"""The `new_label` option: a label column that a table gains when it is saved, whatever columns it has."""

from dataclasses import replace

from nbtui.core.labels import get_label_key
from nbtui.corpus.schema.columns import ColumnSelector, format_column_reference
from nbtui.corpus.table import ColumnSelection, ReadOptions, SampleRows, Table


class _TextColumnSelector(ColumnSelector):
    """Selects the text columns, and no label column."""

    def _select_columns(self, sample_rows: SampleRows) -> None:
        super()._select_columns(sample_rows)
        self.selection = ColumnSelection(self.selection.text_indices, None)


def create_column_selector(table: Table, options: ReadOptions, require_labels: bool) -> ColumnSelector:
    """Return the selector for `options`. If `table` has gained the column `new_label`, that is its label."""
    if options.label or not options.new_label:
        return ColumnSelector(table, options, require_labels)
    keys = list(map(get_label_key, table.column_names)) if table.has_column_names else []
    if (key := get_label_key(options.new_label)) not in keys:
        return _TextColumnSelector(table, options, require_labels=False)
    label = format_column_reference(table.column_names, keys.index(key))
    return ColumnSelector(table, replace(options, label=label), require_labels)
