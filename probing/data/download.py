"""Fetches pinned public files. Nothing else in the package downloads data."""

import base64
import hashlib
import http.client
import re
import time
import urllib.error
import urllib.request
from pathlib import Path
from ssl import SSLError
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from probing.data.limits import MAX_DOWNLOAD
from probing.data.notices import log_notices
from probing.data.sources import PublicFile
from probing.errors import ProbingError, UserError
from probing.files import atomic
from probing.files.ownership import refuse_to_replace
from probing.notice_table import Notice

DEFAULT_MIRROR = "https://raw.githubusercontent.com"
RETRY_DELAYS = (1.0, 2.0, 4.0)
"""Seconds before each further attempt."""
_TIMEOUT = 30
_TRANSIENT = (408, 425, 429)


class DownloadError(ProbingError):
    """The network or the server is at fault."""


class _BadTransferError(Exception):
    """The pinned file did not arrive, but another attempt might bring it."""


def git_blob_sha1(path: Path) -> str:
    start = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(start)).hexdigest()


def download(source: PublicFile, data_dir: Path, mirror: str, *, replace: bool = False) -> bool:
    """Put the source's file in its place. False if a sound copy was there already.

    A mirror serves `<mirror>/<owner>/<repository>/<commit>/<path>`, as GitHub does.
    """
    request = _request(source, mirror)
    path = data_dir / source.destination
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if path.exists() and git_blob_sha1(path) == source.git_blob_sha1:
                return False
            if path.is_dir() or not replace:
                refuse_to_replace(
                    [path], "it differs from the pinned file, so move it away, or add --force"
                )
            with atomic.replacing(path) as temporary:
                _fetch_with_retries(request, source.git_blob_sha1, temporary)
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}); set `data_dir`") from None
    return True


def _request(source: PublicFile, mirror: str) -> urllib.request.Request:
    """A name and password in the mirror's address move to a header, so no message can show them."""
    public = re.sub(r"(?s)^(\w+://)?.*@", r"\1", mirror)
    try:
        parts = urlsplit(mirror)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        is_valid = is_valid and parts.hostname == urlsplit(public).hostname
    except ValueError:
        is_valid = False
    if not is_valid or not public.isascii() or " " in public:
        remedy = "" if public == mirror else "; percent-encode the signs in its name and password"
        raise UserError(f"the mirror {public!r} is not an address like {DEFAULT_MIRROR}{remedy}")
    file = quote(f"{source.repository}/{source.commit}/{source.path}")
    request = urllib.request.Request(f"{public.rstrip('/')}/{file}")
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        encoded = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


def _fetch_with_retries(request: urllib.request.Request, expected: str, path: Path) -> None:
    url = request.full_url
    for delay in (*RETRY_DELAYS, None):
        try:
            _fetch(request, path)
            if (actual := git_blob_sha1(path)) != expected:
                raise _BadTransferError(f"its hash is {actual}, not the pinned {expected}")
            return
        except _BadTransferError as error:
            if delay is None:
                raise DownloadError(
                    f"{url}: {error}, after {len(RETRY_DELAYS) + 1} attempts; "
                    "check the connection, or name another host with --mirror"
                ) from None
            log_notices([Notice.RETRYING(url=url, error=error, seconds=delay)])
            time.sleep(delay)


def _fetch(request: urllib.request.Request, path: Path) -> None:
    url = request.full_url
    try:
        with (
            urllib.request.urlopen(request, timeout=_TIMEOUT) as response,
            path.open("wb") as file,
        ):
            while block := response.read(2**20):
                if file.tell() + len(block) > MAX_DOWNLOAD:
                    raise DownloadError(f"{url}: over the limit of {MAX_DOWNLOAD:,} bytes")
                file.write(block)
    except urllib.error.HTTPError as error:
        error.close()
        answer = f"the server answered {error.code} {error.reason}"
        if error.code < 500 and error.code not in _TRANSIENT:
            raise DownloadError(f"{url}: {answer}; name another host with --mirror") from None
        raise _BadTransferError(answer) from None
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
        SSLError,
    ) as e:
        raise _BadTransferError(str(getattr(e, "reason", e))) from None
