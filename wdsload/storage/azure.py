"""az:// and abfs://, on adlfs. A read is one request, whose reply has the object's ETag."""

import contextlib
from typing import Any

from wdsload.storage import backend
from wdsload.storage.filesystems import Filesystems
from wdsload.storage.objects import Version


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

    def driver(self, url: str) -> tuple[Any, dict[str, Any]]:
        return backend.require("adlfs", url).AzureBlobFileSystem, self.options

    def prepare(self, client: Any) -> None:
        with contextlib.suppress(AttributeError):  # Azure's own first pause is 15 s
            client.service_client._config.retry_policy.total_retries = 0
