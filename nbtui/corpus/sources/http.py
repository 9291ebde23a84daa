"""Recognize and redact HTTP URLs, and convert share links to direct download links.

Most commands import this module, so the HTTP client is in `download`.
"""

import re
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

# Captures the host, port and path. A password with an unescaped / ? or # leaves no valid host before that
# character, so the user information then extends to a later @.
_HOST_AND_PATH = r"(?s)(?:[^/?#]*@|.*?@)??((?:\[[^\]/?#@]*\]|[^:/?#@]*)(?::[0-9]+)?(?:/[^?#]*)?)(?:[?#]|\Z)"


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def redact_source(source: str) -> str:
    """Return `source` in a form that is safe to display or store.

    A URL loses its user information, query and fragment, which can hold a password or a token.
    """
    if not is_url(source):
        return source
    scheme, _, remainder = source.partition("://")
    match = re.match(_HOST_AND_PATH, remainder)
    return f"{scheme}://{match[1] if match else '…'}"


def get_url_file_name(url: str) -> str:
    """Return the last path segment of `url` if it has an extension, and otherwise the redacted URL."""
    redacted_url = redact_source(url)
    name = unquote(urlsplit(redacted_url).path.rpartition("/")[2])
    return name if "." in name else redacted_url


def resolve_share_link(url: str) -> str:
    """Convert a link to a web page about a file into the URL of the file. Return any other `url` as is."""
    link = urlsplit(url)
    resolve_link = _LINK_RESOLVERS.get((link.hostname or "").removeprefix("www."))
    return (resolve_link and resolve_link(link)) or url


def _extract_parameter(link: SplitResult, name: str) -> dict[str, str]:
    """Return `{name: value}` if `link` has the parameter. Google Sheets puts `gid` in the fragment."""
    parameters = dict(parse_qsl(link.query) + parse_qsl(link.fragment))
    return {name: parameters[name]} if name in parameters else {}


def _resolve_google_drive_link(link: SplitResult) -> str | None:
    parameters = {}
    if match := re.match(r"/file(?:/u/\d+)?/d/([\w-]+)", link.path):
        parameters = {"id": match[1]}
    elif re.fullmatch(r"(?:/u/\d+)?/(?:open|uc)", link.path):
        parameters = _extract_parameter(link, "id")
    if not parameters:
        return None
    # Without `confirm`, a large file returns a page that says it was not scanned for viruses.
    parameters |= {"export": "download", "confirm": "t"} | _extract_parameter(link, "resourcekey")
    return f"https://drive.usercontent.google.com/download?{urlencode(parameters)}"


def _resolve_google_docs_link(link: SplitResult) -> str | None:
    parameters = _extract_parameter(link, "gid") | _extract_parameter(link, "resourcekey")
    prefix = r"/spreadsheets(?:/u/\d+)?/d/"
    if match := re.fullmatch(rf"{prefix}([\w-]+)(?:/(?:edit|view|preview|htmlview))?/?", link.path):
        query = urlencode({"format": "csv"} | parameters)
        return f"https://docs.google.com/spreadsheets/d/{match[1]}/export?{query}"
    if match := re.fullmatch(rf"{prefix}e/([\w-]+)/pubhtml", link.path):
        query = urlencode({"output": "csv"} | parameters)
        return f"https://docs.google.com/spreadsheets/d/e/{match[1]}/pub?{query}"
    return _resolve_google_drive_link(link)


def _resolve_dropbox_link(link: SplitResult) -> str | None:
    if not link.path.startswith(("/s/", "/sh/", "/scl/")):
        return None
    parameters = [(name, value) for name, value in parse_qsl(link.query) if name not in ("dl", "raw")]
    return link._replace(query=urlencode([*parameters, ("dl", "1")]), fragment="").geturl()


def _resolve_github_link(link: SplitResult) -> str | None:
    """Use /raw/, which GitHub redirects to the right host for both plain and Git LFS files."""
    match = re.fullmatch(r"(/[^/]+/[^/]+)/blob(/.+)", link.path)
    return match and link._replace(path=f"{match[1]}/raw{match[2]}", fragment="").geturl()


def _resolve_gist_link(link: SplitResult) -> str | None:
    if link.fragment.startswith("file-"):
        return None  # The fragment selects one of several files, but does not preserve its exact name.
    match = re.fullmatch(r"(/[^/]+/[0-9a-f]+)(/[0-9a-f]{40})?/?", link.path)
    return match and f"https://gist.githubusercontent.com{match[1]}/raw{match[2] or ''}"


_LINK_RESOLVERS = {
    "drive.google.com": _resolve_google_drive_link,
    "docs.google.com": _resolve_google_docs_link,
    "dropbox.com": _resolve_dropbox_link,
    "github.com": _resolve_github_link,
    "gist.github.com": _resolve_gist_link,
}
