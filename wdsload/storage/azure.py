"""az:// and abfs://, on adlfs. A read is one request, whose reply has the object's ETag."""

import contextlib
import io
from typing import Any

from wdsload.storage import backend
from wdsload.storage.backend import Version
from wdsload.storage.filesystems import Filesystems


class Azure(Filesystems):
    atomic_writes = True

    def read_piece(self, url: str, start: int, stop: int, seen: Version) -> tuple[bytes, Version]:
        async def download(client: Any, path: str) -> tuple[bytes, Version]:
            container, name, version_id = client.split_path(path)
            as_stored = {"decompress": False} if seen.gzipped else {}
            async with client.service_client.get_blob_client(container, name) as blob:
                reply = await blob.download_blob(
                    start, stop - start, version_id=version_id, **as_stored
                )
                data = await reply.readall()
            same = reply.properties.etag.strip('"') == seen.tag.strip('"')
            return data, seen if same else Version(None, reply.properties.etag)

        result: tuple[bytes, Version] = self.call(url, download, self.timeout_for(stop - start))
        return result

    def send(self, url: str, source: Any) -> None:
        self._put(url, source, overwrite=True)

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        from azure.core import MatchConditions

        if tag is None:
            return self._put(url, io.BytesIO(data), overwrite=False)
        unchanged = MatchConditions.IfNotModified
        return self._put(url, io.BytesIO(data), overwrite=True, etag=tag, match_condition=unchanged)

    def _put(self, url: str, source: Any, **conditions: Any) -> bool:
        """False if the conditions are not met."""
        from azure.core.exceptions import ResourceExistsError, ResourceModifiedError

        size = source.seek(0, io.SEEK_END)
        source.seek(0)

        async def upload(client: Any, path: str) -> bool:
            container, name, _ = client.split_path(path)
            async with client.service_client.get_blob_client(container, name) as blob:
                try:
                    await blob.upload_blob(source, length=size, validate_content=True, **conditions)
                except (ResourceExistsError, ResourceModifiedError):
                    if conditions == {"overwrite": True}:
                        raise
                    return False
            return True

        return bool(self.call(url, upload, self.timeout_for(size)))

    def driver(self, url: str) -> tuple[Any, dict[str, Any]]:
        return backend.require("adlfs", url).AzureBlobFileSystem, self.options

    def prepare(self, client: Any) -> None:
        with contextlib.suppress(AttributeError):  # Azure's own first pause is 15 s
            client.service_client._config.retry_policy.total_retries = 0
