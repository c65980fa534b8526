"""Clients for S3, Google Cloud Storage, Azure and HTTPS, from obstore.

Credentials come from the environment of whichever process reads, and are never kept.
"""

import os
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from pcastream.errors import SourceError, quoted, require

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "SSL_CERT_")
_RETRIES = {
    "max_retries": 5,
    "retry_timeout": timedelta(minutes=3),  # longer than a request's timeout, or a timeout would never be retried
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=2), "base": 2},
}
_making = threading.Lock()
Settings = dict[str, str]


def _connection(settings: Settings, prefix: str, endpoint: str = "") -> dict[str, Any]:
    endpoints = [value for name, value in settings.items() if name.startswith(prefix)]
    options = {
        "allow_http": any(url.startswith("http://") for url in (endpoint, *endpoints)),
        "connect_timeout": timedelta(seconds=2),
        # A stalled request is given up soon, and one that is merely slow is not.
        "read_timeout": settings.get(f"{prefix}READ_TIMEOUT", "20s"),
        "timeout": timedelta(minutes=30),
    }
    return {"client_options": options, "retry_config": _RETRIES}


def _profile(settings: Settings) -> dict[str, Any]:
    """What the AWS profile in use says. As in Amazon's own tools, the environment comes first."""
    if "AWS_ACCESS_KEY_ID" in settings or settings.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        return {}
    name = settings.get("AWS_PROFILE")
    if not name and ("AWS_WEB_IDENTITY_TOKEN_FILE" in settings or not find_spec("boto3")):
        return {}
    boto3, core = require("boto3", "s3"), require("botocore.session", "s3").Session()
    try:
        profile = core.full_config["profiles"].get(name or "default", {})
        if not name and not profile.keys() & {"aws_access_key_id", "credential_process", "role_arn", "sso_role_name"}:
            return {}
        session = boto3.Session(botocore_session=core, region_name=settings.get("AWS_REGION"))
        found = {"credential_provider": require("obstore.auth.boto3", "s3").Boto3CredentialProvider(session)}
    except (require("botocore.exceptions", "s3").BotoCoreError, ValueError):
        raise SourceError(
            f"The AWS profile {quoted(name or 'default')} does not exist, or gives no credentials. Check ~/.aws."
        ) from None
    if "endpoint_url" in profile and not any(key.startswith("AWS_ENDPOINT") for key in settings):
        found["endpoint"] = profile["endpoint_url"]
    return found


def _s3(stores: Any, bucket: str, settings: Settings) -> Any:
    profile = _profile(settings)
    return stores.S3Store(bucket, **profile, **_connection(settings, "AWS_", profile.get("endpoint", "")))


def _gcs(stores: Any, bucket: str, settings: Settings) -> Any:
    return stores.GCSStore(bucket, **_connection(settings, "GOOGLE_"))


def _azure(stores: Any, container: str, settings: Settings) -> Any:
    if "AZURE_STORAGE_ACCOUNT_NAME" not in settings:
        raise SourceError("An az:// address names no storage account. Give it in AZURE_STORAGE_ACCOUNT_NAME.")
    return stores.AzureStore(container, **_connection(settings, "AZURE_"))


def _https(stores: Any, host: str, settings: Settings) -> Any:
    return stores.HTTPStore(f"https://{host}", **_connection(settings, "HTTPS_"))


class Provider(NamedTuple):
    """A kind of object store. The texts go into messages."""

    title: str
    connect: Callable[[Any, str, Settings], Any]
    address: str
    credentials: str  # what to check when it refuses
    endpoint: str  # what to check when it does not answer
    lists: bool = True


PROVIDERS = {
    "s3": Provider(
        "S3",
        _s3,
        "An S3 address is s3://bucket/key. Keys and secrets go in the AWS_ settings.",
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and the bucket's policy",
        "AWS_ENDPOINT_URL, AWS_REGION, the credentials (a public bucket needs AWS_SKIP_SIGNATURE=true)",
    ),
    "gs": Provider(
        "Google Cloud Storage",
        _gcs,
        "Such an address is gs://bucket/key. Credentials go in the GOOGLE_ settings.",
        "GOOGLE_APPLICATION_CREDENTIALS and the bucket's policy",
        "GOOGLE_APPLICATION_CREDENTIALS (a public bucket needs GOOGLE_SKIP_SIGNATURE=true)",
    ),
    "az": Provider(
        "Azure",
        _azure,
        "An Azure address is az://container/key. The account and its key go in the AZURE_ settings.",
        "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY, and the container's policy",
        "AZURE_STORAGE_ACCOUNT_NAME, the credentials (a public container needs AZURE_SKIP_SIGNATURE=true)",
    ),
    "https": Provider(
        "HTTPS",
        _https,
        "A web address is https://host/path, with no password, query or fragment.",
        "that the file is public",
        "the address, its certificate",
        lists=False,
    ),
}


@lru_cache(maxsize=16)
def _client(scheme: str, bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    return PROVIDERS[scheme].connect(require("obstore.store", "s3"), bucket, dict(settings))


def client(scheme: str, bucket: str) -> Any:
    """The obstore store for a bucket, under the settings of this moment."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_PREFIXES))
    with _making:  # or many threads would each make their own
        return _client(scheme, bucket, settings)
