"""Reading mail: single messages, mbox files and Maildirs."""

import base64
import gzip
import shutil
from email.message import EmailMessage

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.formats.mail import split_mail_messages
from nbtui.corpus.preview import preview_corpus
from nbtui.corpus.table import AmbiguousInputError, ReadOptions
from tests.corpus.formats.test_xlsx import build_zip
from tests.corpus.helpers import REVIEW_ROWS, get_text_label_pairs

ENVELOPE = "From a@example.org Mon Jan  1 10:00:00 2024\n"
EXPECTED_PAIRS = sorted((f"note\n{text}", label) for text, label in REVIEW_ROWS)


def format_message(body, subject="note", headers=""):
    return (
        f"From: a@example.org\nDate: Mon, 1 Jan 2024 10:00:00 +0000\nSubject: {subject}\n{headers}\n{body}\n"
    )


def format_mbox(label):
    return "".join(
        ENVELOPE + format_message(text) + "\n" for text, row_label in REVIEW_ROWS if row_label == label
    )


def format_content_headers(charset, transfer_encoding="8bit", subtype="plain"):
    return (
        f"Content-Type: text/{subtype}; charset={charset}\nContent-Transfer-Encoding: {transfer_encoding}\n"
    )


@pytest.fixture
def read_message_text(read_as_corpus):
    def read_message_text(content, **options):
        [(text, _)] = get_text_label_pairs(
            read_as_corpus(content, "one.eml", require_labels=False, **options)
        )
        return text

    return read_message_text


@pytest.mark.parametrize(
    "content",
    [
        format_message("café", headers=format_content_headers("iso-8859-1")).encode("latin-1"),
        format_message("café", headers=format_content_headers("utf-8")),
        format_message("ca=\nf=E9", headers=format_content_headers("cp1252", "quoted-printable")),
        format_message("Y2Fmw6k=", headers=format_content_headers("utf-8", "base64")),
        format_message("café", headers=format_content_headers("default_charset")),
        format_message("café").replace("\n", "\r\n"),
        "\ufeff" + format_message("café"),
        format_message(
            "<style>p {x: y}</style><![x]><p>c<b>a</b>f&eacute;</p>",
            headers=format_content_headers("utf-8", subtype="html"),
        ),
    ],
)
def test_body_is_decoded_with_declared_charset_and_encoding(read_message_text, content):
    assert read_message_text(content) == "note\ncafé"


@pytest.mark.parametrize(
    "subject", ["=?iso-8859-1?q?th=E9?= vert", "thé\n vert", "=?utf-8?b?dGjDqQ==?= vert"]
)
def test_subject_is_decoded_and_unfolded(read_message_text, subject):
    assert read_message_text(format_message("body", subject)) == "thé vert\nbody"


def test_undeclared_charset_uses_encoding_option_or_adds_note(read_as_corpus, read_message_text):
    content = format_message("café").encode("latin-1")
    assert read_message_text(content, encoding="latin-1") == "note\ncafé"
    assert "1 of the messages" in read_as_corpus(content, require_labels=False).notes[0]


def test_body_uses_plain_alternative_and_omits_attachments(read_message_text):
    mail = EmailMessage()
    mail["Subject"] = "note"
    mail["From"] = "a@example.org"
    mail.set_content("plain words")
    mail.add_alternative("<p>the same again</p>", subtype="html")
    mail.add_attachment("attached words", filename="a.txt")
    mail.add_attachment(b"\x89PNG", maintype="image", subtype="png")
    assert read_message_text(mail.as_bytes()) == "note\nplain words"


@pytest.mark.parametrize(
    ("path_template", "prefix"),
    [("{}/{}.eml", ""), ("{}/{}.5f3a", ENVELOPE), ("{}/{}", ""), ("mail/{}/cur/{}.host:2,S", "")],
)
def test_messages_are_labeled_by_class_directory(write_file, read_as_corpus, tmp_path, path_template, prefix):
    files = {
        path_template.format(label, index): prefix + format_message(text)
        for index, (text, label) in enumerate(REVIEW_ROWS)
    }
    for path, content in files.items():
        write_file(content, "corpus/" + path)
    assert sorted(get_text_label_pairs(read_corpus(str(tmp_path / "corpus")))) == EXPECTED_PAIRS
    archive_pairs = get_text_label_pairs(read_as_corpus(build_zip(files)))
    assert sorted(archive_pairs) == EXPECTED_PAIRS
    assert [label for _, label in archive_pairs] == sorted(label for _, label in EXPECTED_PAIRS)
    preview = preview_corpus(str(tmp_path / "corpus"))
    assert dict(zip(preview.column_names, preview.rows[0], strict=True))["from"] == "a@example.org"
    assert {"date", "file"} < set(preview.column_names)


def test_maildir_subdirectories_are_not_classes(write_file, tmp_path):
    for name in ("cur/1.host", "cur/2.host", "new/3.host", "tmp/4.host"):
        write_file(format_message(name), name)
    write_file("3 V1 N4", "dovecot-uidlist")
    texts = [text for text, _ in get_text_label_pairs(read_corpus(str(tmp_path), require_labels=False))]
    assert texts == ["note\ncur/1.host", "note\ncur/2.host", "note\nnew/3.host"]
    with pytest.raises(InputError, match="no labels"):
        read_corpus(str(tmp_path))
    labeled_corpus = read_corpus(str(tmp_path), ReadOptions(label_from_file=True))
    assert len(labeled_corpus.documents) == 3
    assert labeled_corpus.documents.classes == (tmp_path.name,)


def test_mail_detection_ignores_texts_without_origin_fields(write_file, tmp_path):
    texts = {"cur/1.txt": "Subject: a film\nfine", "new/2.txt": "Subject: b\nDate: today\n\ndull"}
    for name, text in texts.items():
        write_file(text, name)
    assert get_text_label_pairs(read_corpus(str(tmp_path))) == [
        (text, name[:3]) for name, text in texts.items()
    ]


@pytest.mark.parametrize("path_template", ["{}.mbox", "{}", "{}.mbox.gz", "{}/all.mbox"])
def test_mbox_files_are_labeled_by_path(write_file, tmp_path, path_template):
    for label in ("pos", "neg"):
        content = format_mbox(label).encode()
        write_file(
            gzip.compress(content) if path_template.endswith("gz") else content, path_template.format(label)
        )
    assert sorted(get_text_label_pairs(read_corpus(str(tmp_path)))) == EXPECTED_PAIRS


def test_single_mbox_requires_label_from_file(read_as_corpus):
    with pytest.raises(AmbiguousInputError, match="--label-from-file"):
        read_as_corpus(format_mbox("pos"), "pos.mbox")
    corpus = read_as_corpus(format_mbox("pos"), "pos.mbox", label_from_file=True)
    assert sorted(get_text_label_pairs(corpus)) == [
        (text, label) for text, label in EXPECTED_PAIRS if label == "pos"
    ]


def test_split_mail_messages_splits_at_envelopes_for_any_chunk_boundary():
    first_message = format_message("From here on\nPS: more\n>From there")
    content = (ENVELOPE + first_message + "\n" + ENVELOPE + format_message("last")).encode()
    for chunk_boundary in range(len(ENVELOPE) + 5, len(content)):
        messages = list(split_mail_messages("a", [content[:chunk_boundary], content[chunk_boundary:]]))
        assert messages == [first_message.replace(">From", "From").encode(), format_message("last").encode()]


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [
        ("iso-8859-1", "cp1252", "chef’s œuvre"),
        ("us-ascii", "cp1252", "chef’s œuvre"),
        ("iso-8859-9", "cp1254", "“ışık”"),
        ("tis-620", "cp874", "ไทย…"),
        ("GB2312", "gbk", "免费贈品"),
        ("x-gbk", "gb18030", "贈😀"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("windows-949", "cp949", "똠방"),
        ("shift_jis", "cp932", "①髙"),
        ("euc-jp", "euc_jis_2004", "①日本"),
        ("iso-2022-jp", "iso2022_jp_ext", "ｶﾅ日本"),
        ("big5", "big5hkscs", "嘅"),
        ("x-x-big5", "big5hkscs", "嘅"),
        ("iso88591", "cp1252", "œuvre"),
        ("iso-8859-6-i", "iso8859-6", "كتاب"),
    ],
)
def test_subject_and_body_are_decoded_with_charset_superset(read_message_text, charset, codec, text):
    encoded = base64.b64encode(text.encode(codec)).decode()
    content = format_message(encoded, f"=?{charset}?B?{encoded}?=", format_content_headers(charset, "base64"))
    assert read_message_text(content) == f"{text}\n{text}"


def test_html_without_declared_charset_uses_meta_tag(read_message_text):
    content = format_message('<meta charset="koi8-r"><p>привет', headers="Content-Type: text/html\n")
    assert read_message_text(content.encode("koi8-r")) == "note\nпривет"


@pytest.mark.parametrize("is_archive", [False, True])
@pytest.mark.parametrize("root", ["", "Maildir/"])
def test_nested_maildirs_are_classes(write_file, tmp_path, root, is_archive):
    labels_by_name = {
        "cur/1.host:2,S": "INBOX",
        "new/2.host": "INBOX",
        ".Junk/cur/3.host": "Junk",
        ".Junk/new/4.host": "Junk",
        ".Entw&APw-rfe/cur/5.host": "Entwürfe",
        "Work/cur/6.host": "Work",
    }
    files = {root + name: format_message(name) for name in [*labels_by_name, ".Junk/tmp/7.host"]}
    files |= {f"{root}.Junk/dovecot-uidlist": "3 V1 N4", f"{root}.cache/new/8.txt": "not mail"}
    for name, content in files.items():
        write_file(content, f"mail/{name}")
    source = (
        shutil.make_archive(tmp_path / "a", "tar", tmp_path / "mail") if is_archive else tmp_path / "mail"
    )
    expected = [(f"note\n{name}", label) for name, label in labels_by_name.items()]
    assert sorted(get_text_label_pairs(read_corpus(str(source)))) == sorted(expected)
