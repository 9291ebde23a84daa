"""Downloads from local test servers, URL redaction and share links."""

import base64
import gzip
import http.server
import io
import threading
import traceback
import zipfile
import zlib
from compression import zstd
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest

from nbtui.core.errors import InputError
from nbtui.corpus.editable import read_corpus
from nbtui.corpus.sources import byte_stream, download
from nbtui.corpus.sources.http import redact_source, resolve_share_link
from nbtui.corpus.table import ReadOptions
from tests.corpus.helpers import REVIEW_ROWS, format_template_rows, get_text_label_pairs

CSV = ("text,label\n" + format_template_rows("{text},{label}")).encode()
AUTHORIZATION_HEADER = "Basic " + base64.b64encode("ann:s3cr3t@/é".encode()).decode()


def build_zip():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", CSV)
    return buffer.getvalue()


RESPONSE_BODIES = {
    "/a%20b.csv": CSV,
    "/a.zip": build_zip(),
    "/page.csv": b"<!DOCTYPE html><html>",
    "/": b"<!DOCTYPE html><html>",
    "/short": CSV,
    "/private.csv": CSV,
}


class RequestHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        authorization = self.headers["Authorization"]
        self.server.authorizations.append(authorization)
        if url.path == "/slow":
            self.server.finished.wait()
        elif url.path == "/echo":
            self.wfile.write(self.requestline.encode() + b"\r\n")
        elif url.path == "/moved":
            self.send_response(302)
            self.send_header("Location", parse_qs(url.query)["to"][0])
            self.end_headers()
        elif url.path == "/private.csv" and authorization != AUTHORIZATION_HEADER:
            self.send_error(401)
        elif url.path.startswith("/custom"):
            body, headers = self.server.custom_response
            self.send_response(200)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        elif url.path in RESPONSE_BODIES:
            self.send_response(200)
            self.send_header("Content-Length", str(len(RESPONSE_BODIES[url.path]) + (url.path == "/short")))
            self.end_headers()
            self.wfile.write(RESPONSE_BODIES[url.path])
        else:
            self.send_error(404, f"No {self.path}")

    def log_message(self, *arguments):
        pass


@contextmanager
def start_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as http_server:
        http_server.authorizations = []
        http_server.finished = threading.Event()
        http_server.host = f"127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.finished.set()
        http_server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with start_server() as http_server:
        yield http_server


@pytest.mark.parametrize("url_path", ["/a b.csv", "/a.zip"])
def test_read_url_reports_progress(server, url_path):
    progress_calls = []
    corpus = read_corpus(
        f"http://{server.host}{url_path}", progress=lambda *arguments: progress_calls.append(arguments)
    )
    assert (get_text_label_pairs(corpus), corpus.path) == (REVIEW_ROWS, None)
    assert ("Downloading", 1.0) in progress_calls


@pytest.mark.parametrize(
    ("url_path", "cause"),
    [
        ("/page.csv", "web page"),
        ("/", "web page"),
        ("/absent", "404 Not Found"),
        ("/private.csv", "401"),
        ("/short", "cut short"),
        ("/slow", "timed out"),
        ("/echo", "not HTTP"),
    ],
)
def test_download_error_names_cause_without_secrets(server, monkeypatch, url_path, cause):
    if url_path == "/slow":
        monkeypatch.setattr(download, "DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    url = f"http://ann:s3cr3t@{server.host}{url_path}?token=s3cr3t#s3cr3t"
    with pytest.raises(InputError, match=cause) as error_info:
        read_corpus(url)
    assert "s3cr3t" not in "".join(traceback.format_exception(error_info.value))


@pytest.mark.parametrize("delimiter", "/?#")
def test_invalid_url_error_omits_password(server, delimiter):
    with pytest.raises(InputError, match=f"^Cannot fetch http://{server.host}/a.zip: .*%2F") as error_info:
        read_corpus(f"http://127.0.0.1:s3cr3t{delimiter}s3cr3t@{server.host}/a.zip")
    assert "s3cr3t" not in str(error_info.value)


@pytest.mark.parametrize("url_path", ["/private.csv", "/moved?to=/private.csv"])
def test_url_credentials_are_sent_as_basic_authentication(server, url_path):
    assert (
        get_text_label_pairs(read_corpus(f"http://ann:s3cr3t%40%2Fé@{server.host}{url_path}")) == REVIEW_ROWS
    )


def test_credentials_are_not_sent_after_redirect_to_another_host(server):
    with start_server() as other_server:
        url = f"http://ann:s3cr3t@%2Fé@{server.host}/moved?to=http://{other_server.host}/a.zip"
        assert get_text_label_pairs(read_corpus(url)) == REVIEW_ROWS
    assert (server.authorizations, other_server.authorizations) == ([AUTHORIZATION_HEADER], [None])


def test_download_uses_resolved_share_link(server, monkeypatch):
    resolved_urls = {f"http://{server.host}/page.csv": f"http://{server.host}/a.zip"}
    monkeypatch.setattr(download, "resolve_share_link", resolved_urls.get)
    assert get_text_label_pairs(read_corpus(f"http://{server.host}/page.csv")) == REVIEW_ROWS


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://ann:p@ss@example.org:8/a.csv?token=t#f", "https://example.org:8/a.csv"),
        ("HTTP://token@[::1]:80?to=a@b", "HTTP://[::1]:80"),
        ("https://ann:a/b?c@example.org/a.csv?to=a@b&token=t", "https://example.org/a.csv"),
        ("https://ann:/b@example.org", "https://example.org"),
        ("https://example.org/data@main/a.csv", "https://example.org/data@main/a.csv"),
        ("https://ann:s3cr3t", "https://…"),
        ("what?#1@a.csv", "what?#1@a.csv"),
    ],
)
def test_redact_source_removes_secrets(source, expected):
    assert redact_source(source) == expected == redact_source(expected)


DRIVE_DOWNLOAD_URL = "https://drive.usercontent.google.com/download?id=1a-B_c&export=download&confirm=t"
SHEETS_URL = "https://docs.google.com/spreadsheets/d"


@pytest.mark.parametrize(
    ("link", "expected_url"),
    [
        ("https://drive.google.com/file/d/1a-B_c/view?usp=sharing", DRIVE_DOWNLOAD_URL),
        (
            "https://drive.google.com/file/u/1/d/1a-B_c/view?resourcekey=0-k",
            DRIVE_DOWNLOAD_URL + "&resourcekey=0-k",
        ),
        ("https://drive.google.com/open?id=1a-B_c", DRIVE_DOWNLOAD_URL),
        ("https://docs.google.com/uc?export=download&id=1a-B_c", DRIVE_DOWNLOAD_URL),
        (f"{SHEETS_URL}/K-1/edit?usp=sharing", f"{SHEETS_URL}/K-1/export?format=csv"),
        (f"{SHEETS_URL}/K-1/edit?gid=0#gid=42", f"{SHEETS_URL}/K-1/export?format=csv&gid=42"),
        (f"{SHEETS_URL}/e/2PACX-1/pubhtml?gid=7", f"{SHEETS_URL}/e/2PACX-1/pub?output=csv&gid=7"),
        ("https://www.dropbox.com/s/x/a.csv", "https://www.dropbox.com/s/x/a.csv?dl=1"),
        ("https://dropbox.com/scl/fi/x/a?dl=0&rlkey=k", "https://dropbox.com/scl/fi/x/a?rlkey=k&dl=1"),
        ("https://github.com/o/r/blob/main/blob/a.csv#L3", "https://github.com/o/r/raw/main/blob/a.csv"),
        ("https://gist.github.com/ann/0af3", "https://gist.githubusercontent.com/ann/0af3/raw"),
    ],
)
def test_resolve_share_link_returns_download_url(link, expected_url):
    assert resolve_share_link(link) == expected_url == resolve_share_link(expected_url)


@pytest.mark.parametrize(
    "url",
    [
        f"{SHEETS_URL}/K-1/export?format=xlsx",
        "https://drive.google.com/drive/folders/1a",
        "https://gist.github.com/ann/0af3#file-b-csv",
        "https://github.com/o/r/releases/download/v1/a.csv",
        "https://github.com.example.org/o/r/blob/main/a.csv",
        "https://example.org/s/x/a.csv?dl=0",
    ],
)
def test_resolve_share_link_ignores_other_urls(url):
    assert resolve_share_link(url) == url


def read_response(server, body, headers, name="custom.csv", **options):
    server.custom_response = (body, headers)
    return get_text_label_pairs(read_corpus(f"http://{server.host}/{name}", ReadOptions(**options)))


@pytest.mark.parametrize(
    ("coding", "body", "name"),
    [
        ("gzip", gzip.compress(CSV), "custom.csv"),
        ("X-GZIP", gzip.compress(CSV), "custom.csv.gz"),
        ("gzip", gzip.compress(gzip.compress(CSV)), "custom.csv.gz"),
        ("zstd", zstd.compress(CSV), "custom.csv"),
        ("deflate", zlib.compress(CSV), "custom.csv"),
        ("deflate", zlib.compress(CSV, wbits=-15), "custom.csv"),
        ("deflate, gzip", gzip.compress(zlib.compress(CSV)), "custom.csv"),
        ("identity", CSV, "custom.csv"),
        ("UTF-8", CSV, "custom.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "body",
)
def test_content_encoding_is_undone(server, coding, body, name):
    assert read_response(server, body, {"Content-Encoding": coding}, name) == REVIEW_ROWS


@pytest.mark.parametrize(
    ("coding", "body", "message"),
    [
        ("br", b"\x1b\x03", "Content-Encoding is 'br'"),
        ("gzip," * 6, CSV, "over 5 codings"),
        ("deflate", zlib.compress(CSV)[:-9], "damaged or cut short"),
        ("deflate", zlib.compress(CSV * 2**12), "200 times"),
    ],
    ids=["brotli", "nested", "truncated", "ratio"],
)
def test_invalid_content_encoding_raises(server, monkeypatch, coding, body, message):
    monkeypatch.setattr(byte_stream, "MIN_RATIO_CHECK_BYTES", 2**16)
    with pytest.raises(InputError, match=message):
        read_response(server, body, {"Content-Encoding": coding})


@pytest.mark.parametrize(
    ("charset", "codec", "text", "encoding_option"),
    [
        ("ISO-8859-1", "cp1252", "un œuvre d’été", None),
        ('"windows-1251"', "cp1251", "хороший фильм", None),
        ("utf-16", "utf-16-le", "хороший фильм", None),
        ("utf-16", "utf-16", "хороший фильм", None),
        ("ISO-8859-1", "utf-8", "un œuvre d’été", None),
        ("binary", "utf-8", "хороший фильм", None),
        ("windows-1251", "koi8-r", "хороший фильм", "koi8-r"),
    ],
)
def test_declared_charset_is_default_encoding(server, charset, codec, text, encoding_option):
    body = f"{CSV.decode()}{text},pos\n".encode(codec)
    headers = {"Content-Type": f"text/csv; charset={charset}"}
    assert read_response(server, body, headers, encoding=encoding_option) == [*REVIEW_ROWS, (text, "pos")]


def test_password_without_user_name_is_sent(server):
    corpus = read_corpus(f"http://:t0ken@{server.host}/a.zip")
    assert server.authorizations == ["Basic " + base64.b64encode(b":t0ken").decode()]
    assert "t0ken" not in corpus.source
