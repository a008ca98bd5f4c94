"""Connecting to S3, Google Cloud Storage and Azure, for reading and for writing."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TIMEOUT_SECONDS = 60
_AZURE = "core.windows.net"
STORES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az", "abfss": "az"}
# A store's own message can hold a signed address or a key's id, so only its kind is passed on.
_FAILURES = {
    r"NO_SUCH_BUCKET|NoSuchBucket|ContainerNotFound|NOT_FOUND|\b404\b|does not exist": "it does not exist",
    r"(?i)denied|forbidden|\b40[13]\b|signature|access_?key|credential|unauth|authenticat": (
        "the credentials are missing or were refused"
    ),
    r"PermanentRedirect|\b301\b|(?i:region)": "it is in another region. Set AWS_REGION",
    r"(?i)network|connect|resolve|timed? ?out|unavailable": "the service did not answer",
}


def why_failed(error: Exception) -> str:
    return next(
        (why for sign, why in _FAILURES.items() if re.search(sign, str(error))), f"it gave a {type(error).__name__}"
    )


def open_store(store: str, authority: str, options: str) -> tuple[Any, str]:
    """Returns Arrow's file system and the bucket's name. `store` is one of the values of `STORES`."""
    return {"s3": _s3, "gs": _gcs, "az": _azure}[store](authority, options)


def _s3(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem, S3FileSystem

    given = dict(parse_qsl(options))
    endpoint = (
        given.get("endpoint_override") or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    )
    keys, _, bucket = authority.rpartition("@")
    region = given.get("region") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not endpoint:
        # With no region, this asks AWS for the bucket's.
        query = urlencode(given | ({"region": region} if region else {}))
        return FileSystem.from_uri(f"s3://{authority}?{query}")[0], bucket
    access_key, _, secret_key = (unquote(part) or None for part in keys.partition(":"))
    system = S3FileSystem(
        access_key=access_key,
        secret_key=secret_key,
        region=region or "us-east-1",
        endpoint_override=endpoint,
        scheme=given.get("scheme"),
    )
    return system, bucket


def _gcs(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    # Without a limit it retries for a quarter of an hour.
    return FileSystem.from_uri(f"gs://{authority}?retry_limit_seconds={TIMEOUT_SECONDS}&{options}".rstrip("&"))[
        0
    ], authority.rpartition("@")[2]


def _azure(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import AzureFileSystem

    container, _, host = authority.partition("@")
    parts = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = {name: value for name, _, value in (part.partition("=") for part in parts)}
    account = host.partition(".")[0] or given.get("AccountName") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not account:
        raise ValueError("no credentials")
    # Another account's secrets are not sent to this one.
    if account != given.get("AccountName", account):
        given = {}
    ambient = os.environ if account == os.environ.get("AZURE_STORAGE_ACCOUNT", account) else {}
    settings = {"account_key": given.get("AccountKey") or ambient.get("AZURE_STORAGE_KEY")}
    if token := options or given.get("SharedAccessSignature") or ambient.get("AZURE_STORAGE_SAS_TOKEN"):
        settings = {"sas_token": f"?{token.lstrip('?')}"}
    endpoint = urlsplit(given.get("BlobEndpoint", ""))
    named = host if "." in host else endpoint.netloc or f"{account}.blob.{given.get('EndpointSuffix', _AZURE)}"
    for service in ("blob", "dfs"):
        if endpoint.port:
            # An emulator, which stands in for whatever host the address names.
            settings |= {f"{service}_storage_authority": endpoint.netloc, f"{service}_storage_scheme": endpoint.scheme}
        else:
            # Arrow puts the account before an authority that starts with a dot.
            domain = "." + named.partition(".")[2]
            settings[f"{service}_storage_authority"] = re.sub(r"\.(blob|dfs)\.", f".{service}.", domain, count=1)
    return AzureFileSystem(account, **settings), container
