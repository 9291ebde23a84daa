"""Copying a table with computed columns appended."""

import csv
import json
import os

import openpyxl
import polars as pl
import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.append_columns import OutputGuardOptions, append_columns
from nbtui.corpus.table import ReadOptions
from tests.platforms import needs_symlinks


def compute_columns(texts):
    if not len(texts):
        return pl.DataFrame(schema={"label": pl.String, "score": pl.Float64})
    return pl.DataFrame({"label": "=x", "score": -texts.str.len_chars().cast(pl.Int64) / 2})


def run_append_columns(source, output, **arguments):
    return append_columns(str(source), ReadOptions(), output, compute_columns, **arguments)


def test_append_columns_keeps_rows_and_guards_formulas(write_file, tmp_path):
    source = write_file('id,text,label,=n\n007,=1+1 ok,a,-3.5\n008,,b,+1e3\n009,"@you,\nthere",,-2+3\n')
    result = run_append_columns(source, output := tmp_path / "out.csv")
    with output.open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["id", "text", "label", "'=n", "label_2", "score"],
            ["007", "'=1+1 ok", "a", "-3.5", "'=x", "-3.5"],
            ["008", "", "b", "+1e3", "'=x", "0.0"],
            ["009", "'@you,\nthere", "", "'-2+3", "'=x", "-5.5"],
        ]
    assert (result.row_count, result.source_description) == (3, "CSV: text from 'text'")
    assert "'label_2'" in result.notes[0]


def test_append_columns_writes_blank_lines_to_stdout(write_file, capfd):
    run_append_columns(write_file("one, two\n\nthree\n", "new.txt"), None)
    assert capfd.readouterr().out == 'text,label,score\n"one, two",\'=x,-4.0\n"",\'=x,0.0\nthree,\'=x,-2.5\n'


def test_append_columns_writes_header_of_empty_table(write_file, tmp_path):
    assert run_append_columns(write_file("id,text\n"), tmp_path / "out.tsv").row_count == 0
    assert (tmp_path / "out.tsv").read_text() == "id\ttext\tlabel\tscore\n"


def test_append_columns_preserves_json_values_and_late_keys(write_file, tmp_path):
    rows = [{"text": "=a b", "n": [1, {"x": None}]}] * 600 + [{"text": "cd", "late": True}, {}]
    source = write_file("".join(json.dumps(row) + "\n" for row in rows), "in.jsonl")
    run_append_columns(source, tmp_path / "out.json")
    expected = [row | {"label": "=x", "score": -len(row.get("text", "")) / 2} for row in rows]
    assert json.loads((tmp_path / "out.json").read_text()) == expected
    run_append_columns(source, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False)["late"][600] == "true"


def test_append_columns_preserves_parquet_types(tmp_path):
    frame = pl.DataFrame({"n": [1, None], "text": ["=a b", None], "tags": [[1], []], "raw": [b"\xff", b""]})
    frame.write_parquet(source := tmp_path / "in.parquet")
    run_append_columns(source, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(
        frame.with_columns(label=pl.lit("=x"), score=pl.Series([-2.0, 0]))
    )
    for name in ("out.csv", "out.jsonl"):
        assert run_append_columns(source, tmp_path / name).row_count == 2


@pytest.mark.parametrize("create_link", [None, pytest.param(os.symlink, marks=needs_symlinks), os.link])
def test_append_columns_rejects_input_as_output(write_file, tmp_path, create_link):
    source = output = write_file("text\nhello\n")
    if create_link:
        create_link(source, output := tmp_path / "other.csv")
    with pytest.raises(InputError, match="is an input"):
        run_append_columns(source, output)
    assert source.read_text() == "text\nhello\n"


def test_append_columns_keeps_old_output_after_late_error(write_file):
    output = write_file("old", "out.csv")
    with pytest.raises(InputError, match="Line 50002"):
        run_append_columns(
            write_file(b"text\n" + b"hello\n" * 50000 + b"\xff\n"),
            output,
            guard=OutputGuardOptions(force=True),
        )
    assert output.read_text() == "old"


def test_append_columns_preserves_separator_and_bom(write_file, tmp_path):
    source = write_file("\ufeff;text;n\r\n0;café, noir;1,50\r\n1;thé vert;1.5e-12\r\n")
    run_append_columns(source, output := tmp_path / "out.csv", raw=True)
    expected = "\ufeff;text;n;label;score\n0;café, noir;1,50;=x;-5.0\n1;thé vert;1.5e-12;=x;-4.0\n"
    assert output.read_text(encoding="utf-8") == expected


def test_formula_guard_counts_cells_and_skips_bare_signs(write_file, tmp_path):
    result = run_append_columns(
        write_file("text,vote\n@you there,+\nplain words,-\n"), output := tmp_path / "out.csv"
    )
    assert output.read_text().splitlines()[1:] == ["'@you there,+,'=x,-5.0", "plain words,-,'=x,-5.5"]
    assert "3 cells" in result.notes[0]
    assert "--raw" in result.notes[0]


def test_workbook_output_has_no_formula_guard(write_file, tmp_path):
    result = run_append_columns(write_file("id,text\n007,=1+1 ok\n"), output := tmp_path / "out.xlsx")
    _, row = openpyxl.load_workbook(output).active.iter_rows()
    assert [(cell.value, cell.data_type) for cell in row] == [
        ("007", "s"),
        ("=1+1 ok", "s"),
        ("=x", "s"),
        (-3.5, "n"),
    ]
    assert not result.notes


def test_append_columns_rejects_file_of_input_directory_as_output(tmp_path):
    shards = [tmp_path / "shards" / f"part-0000{number}.csv" for number in range(2)]
    shards[0].parent.mkdir()
    for shard in shards:
        shard.write_text("text\na fine film\n")
    with pytest.raises(InputError, match="is an input"):
        append_columns(str(shards[0].parent), ReadOptions(), shards[1], lambda texts: texts.to_frame("copy"))
    assert shards[1].read_text() == "text\na fine film\n"
