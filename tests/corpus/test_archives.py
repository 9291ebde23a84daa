"""Tar archives, and the encoding of member names in zip archives."""

import io
import tarfile

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.sources import byte_stream
from nbtui.corpus.table import AmbiguousInputError
from tests.corpus.helpers import REVIEW_ROWS, get_text_label_pairs
from tests.corpus.samples import CLASS_DIRECTORY_FILES, REVIEW_CSV, build_zip


def build_tar(files, compression="gz", links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
        for name, member_type, target in links:
            member = tarfile.TarInfo(name)
            member.type = member_type
            member.linkname = target
            archive.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz", "zst"])
def test_tar_is_read_like_a_directory(read_as_corpus, compression):
    assert (
        get_text_label_pairs(
            read_as_corpus(build_tar({"./reviews.csv": REVIEW_CSV, "./README": "Hello"}, compression))
        )
        == REVIEW_ROWS
    )
    files = {
        f"acl/{split}/{name}": text
        for split in ("train", "test")
        for name, text in CLASS_DIRECTORY_FILES.items()
    }
    with pytest.raises(AmbiguousInputError, match="--member: 'acl/test', 'acl/train'"):
        read_as_corpus(build_tar(files, compression))
    for member in ("acl/train", "train"):
        assert sorted(
            get_text_label_pairs(read_as_corpus(build_tar(files, compression), member=member))
        ) == sorted(REVIEW_ROWS)


def test_tar_links_are_ignored_and_nothing_is_extracted(write_file, read_as_corpus, tmp_path):
    outside_path = write_file("not for the corpus", "outside.txt")
    links = [("pos/8.txt", tarfile.SYMTYPE, str(outside_path)), ("neg/9.txt", tarfile.LNKTYPE, "pos/0.txt")]
    files = {"../" + name: text for name, text in CLASS_DIRECTORY_FILES.items()}
    assert sorted(get_text_label_pairs(read_as_corpus(build_tar(files, links=links), "in/a.tgz"))) == sorted(
        REVIEW_ROWS
    )
    assert {path.name for path in tmp_path.rglob("*")} == {"outside.txt", "in", "a.tgz"}


@pytest.mark.parametrize(
    ("compression", "size"), [("gz", -30), ("xz", -30), ("", 2048), ("", 2100), ("", 2570)]
)
def test_truncated_tar_is_rejected(read_as_corpus, compression, size):
    with pytest.raises(InputError, match="cut short"):
        read_as_corpus(build_tar(CLASS_DIRECTORY_FILES, compression)[:size])


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_tar_compression_ratio_is_limited(read_as_corpus, monkeypatch, compression):
    monkeypatch.setattr(byte_stream, "MIN_RATIO_CHECK_BYTES", 2**16)
    with pytest.raises(InputError, match="unpacks to over"):
        read_as_corpus(build_tar({"a.txt": "a" * 2**21}, compression))


def test_zip_names_are_decoded_as_utf8_without_flag(read_as_corpus):
    content = build_zip({"AAAAAA/1.txt": "fine", "nBBgatif/2.txt": "dull", "tC/3.txt": "so so"})
    for placeholder, name in {b"AAAAAA": "好评".encode(), b"nBB": "né".encode(), b"tC/": b"t\x82/"}.items():
        content = content.replace(placeholder, name)
    assert set(read_as_corpus(content).documents.classes) == {"好评", "négatif", "té"}
