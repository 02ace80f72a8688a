"""An archive in an S3 bucket, or in a store that speaks its API."""

import contextlib
import hashlib
import io
import shutil
import tempfile
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from snapshotstore.config import ArchiveConfig
from snapshotstore.errors import ArchiveUnavailable
from snapshotstore.storage.archive import Archive, Content, Failures
from snapshotstore.storage.parallel import parallel_map

T = TypeVar("T")
R = TypeVar("R")
_WORKERS = 8
_PAGE = 1000
_IN_MEMORY_BYTES = 2**23
_UNSUPPORTED = ("NotImplemented", "MethodNotAllowed", "501")
# What stores say when they want Content-MD5 on DeleteObjects, where boto3 always sends CRC32.
_CHECKSUM_REFUSED = (
    *_UNSUPPORTED,
    "MissingContentMD5",
    "InvalidRequest",
    "InvalidArgument",
    "InvalidDigest",
    "BadDigest",
)
_FIXES = {
    "NoSuchBucket": "create the bucket, or correct archive.url",
    "AccessDenied": "check the IAM policy and any Object Lock on the bucket",
    "InvalidAccessKeyId": "check the AWS credentials",
    "SignatureDoesNotMatch": "check the AWS credentials",
    "SlowDown": "try again later",
}


def _code(error: Exception) -> str:
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else ""


class S3Archive(Archive):
    def __init__(self, config: ArchiveConfig) -> None:
        self.location = (config.url or "").rstrip("/")
        self._bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._encryption = (
            {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": config.kms_key_id} if config.kms_key_id else {}
        )
        self._batch_deletes = True
        options = Config(
            connect_timeout=float(config.timeout),
            read_timeout=float(config.timeout),
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=4 * _WORKERS,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._reporting():
            session = boto3.session.Session(region_name=config.region)
            self.client = session.client("s3", endpoint_url=config.endpoint_url, config=options)

    def _cause(self, error: Exception) -> str:
        fix = "set AWS credentials" if isinstance(error, NoCredentialsError) else _FIXES.get(_code(error))
        reason = " ".join(str(error).split())
        return f"cannot use {self.location}: {reason}; {fix or 'check archive.url, endpoint_url and the network'}"

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, OSError) as error:
            raise ArchiveUnavailable(self._cause(error)) from error

    def _get(self, key: str, **options: str) -> Any:
        try:
            return self.client.get_object(Bucket=self._bucket, Key=self._prefix + key, **options)
        except ClientError as error:
            if _code(error) == "InvalidRange":
                return {"Body": io.BytesIO()}
            if _code(error) == "NoSuchKey":
                return None
            raise

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        with self._reporting():
            reply = self._get(key, Range=f"bytes={start}-{start + length - 1}") if length else self._get(key)
            return None if reply is None else bytes(reply["Body"].read())

    def open(self, key: str) -> IO[bytes] | None:
        with self._reporting():
            if (reply := self._get(key)) is None:
                return None
            # The file has no name, so nothing of the run stays on this disk.
            file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - the caller closes it
            shutil.copyfileobj(reply["Body"], file, 2**20)
            file.seek(0)
            return file

    def _pages(self, operation: str, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
        yield from self.client.get_paginator(operation).paginate(
            Bucket=self._bucket, Prefix=self._prefix + prefix, **options
        )

    def list(self, prefix: str, after: str = "") -> Iterator[tuple[str, int]]:
        with self._reporting():
            start = {"StartAfter": self._prefix + after} if after else {}
            for page in self._pages("list_objects_v2", prefix, **start):
                for entry in page.get("Contents", ()):
                    yield entry["Key"].removeprefix(self._prefix), entry["Size"]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return parallel_map(function, items, _WORKERS)

    def _each(self, action: Callable[[T], object], items: Sequence[T]) -> Iterator[tuple[T, str]]:
        """The items that failed. Once the store stops answering, the rest fail without waiting their own turn."""
        down: list[str] = []

        def attempt(item: T) -> str | None:
            try:
                if not down:
                    action(item)
                    return None
            except ClientError as error:
                return self._cause(error)
            except (BotoCoreError, OSError) as error:
                down.append(self._cause(error))
            return down[0]

        return ((item, cause) for item, cause in zip(items, self.map(attempt, items), strict=True) if cause)

    def _write(self, objects: Mapping[str, Content], *, replace: bool) -> Failures:
        return dict(self._each(lambda key: self._put(key, objects[key], replace), [*objects]))

    def _put(self, key: str, content: Content, replace: bool) -> None:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        # Every store checks Content-MD5, and a bucket with Object Lock demands a checksum.
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))  # type: ignore[call-overload]
        file.seek(0)
        options = {"ContentMD5": b64encode(digest.digest()).decode(), **self._encryption}
        try:
            condition = {} if replace else {"IfNoneMatch": "*"}
            self.client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=file, **options, **condition)
        except ClientError as error:
            if not replace and _code(error) in _UNSUPPORTED:
                file.seek(0)
                self._put(key, file, True)
            elif replace or _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise

    def _delete(self, keys: Sequence[str]) -> Failures:
        try:
            with self._reporting():
                targets = (
                    self._versions(keys) if self._is_versioned() else [{"Key": self._prefix + key} for key in keys]
                )
                failures: Failures = {}
                for start in range(0, len(targets), _PAGE):
                    failures |= self._delete_page(targets[start : start + _PAGE])
        except ArchiveUnavailable as error:
            return dict.fromkeys(keys, str(error))
        return {key.removeprefix(self._prefix): cause for key, cause in failures.items()}

    def _is_versioned(self) -> bool:
        """Asked each time, since versioning can be switched on. A suspended bucket still has its old versions."""
        try:
            return "Status" in self.client.get_bucket_versioning(Bucket=self._bucket)
        except ClientError as error:
            if _code(error) == "AccessDenied":
                return True
            if _code(error) in _UNSUPPORTED:
                return False
            raise

    def _versions(self, keys: Sequence[str]) -> Sequence[dict[str, str]]:
        wanted = {self._prefix + key for key in keys}

        def under(stem: str) -> Sequence[dict[str, str]]:
            return [
                {"Key": entry["Key"], "VersionId": entry["VersionId"]}
                for page in self._pages("list_object_versions", stem)
                for entry in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
                if entry["Key"] in wanted
            ]

        # A run's objects share the stem before the first dot, so one listing finds them all.
        found = self.map(under, {key.partition(".")[0] for key in keys})
        return [*{tuple(version.values()): version for versions in found for version in versions}.values()]

    def _delete_page(self, targets: Sequence[dict[str, str]]) -> Failures:
        if self._batch_deletes:
            try:
                reply = self.client.delete_objects(Bucket=self._bucket, Delete={"Objects": targets, "Quiet": True})
            except ClientError as error:
                if _code(error) not in _CHECKSUM_REFUSED:
                    raise
                self._batch_deletes = False
            else:
                return {
                    entry["Key"]: self._cause(ClientError({"Error": entry}, "DeleteObjects"))
                    for entry in reply.get("Errors", ())
                    if entry.get("Code") not in ("NoSuchKey", "NoSuchVersion")
                }
        failed = self._each(lambda target: self.client.delete_object(Bucket=self._bucket, **target), targets)
        return {target["Key"]: cause for target, cause in failed}
