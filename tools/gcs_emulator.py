"""gcp-storage-emulator, taught about generations in downloads and uploads."""

from http import HTTPStatus
from typing import Any

from gcp_storage_emulator import __main__ as emulator
from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def download(request: Any, response: Any, storage: Any, *args: Any, **kwargs: Any) -> None:
    try:
        stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        if request.query.get("generation", [stored["generation"]]) != [stored["generation"]]:
            raise NotFound
    except NotFound:
        response.status = HTTPStatus.NOT_FOUND
        return
    response["x-goog-generation"] = stored["generation"]
    objects.download(request, response, storage, *args, **kwargs)


def insert(request: Any, response: Any, storage: Any, *args: Any, **kwargs: Any) -> None:
    bucket, name = request.params["bucket_name"], request.query.get("name", [""])[0]
    if wanted := request.query.get("ifGenerationMatch"):
        try:
            generation = storage.get_file_obj(bucket, name)["generation"]
        except NotFound:
            generation = "0"
        if wanted != [generation]:
            response.status = HTTPStatus.PRECONDITION_FAILED
            return
    objects.insert(request, response, storage, *args, **kwargs)


if __name__ == "__main__":
    for _, handlers in server.HANDLERS:
        if handlers.get("GET") is objects.download:
            handlers["GET"] = download
        if handlers.get("POST") is objects.insert:
            handlers["POST"] = insert
    emulator.main()
