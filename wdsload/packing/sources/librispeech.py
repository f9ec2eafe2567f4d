"""LibriSpeech's layout: `speaker/chapter/`, with audio files and one file of their transcripts."""

import json
import os
from collections.abc import Iterator
from itertools import islice

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, File, Record, RecordSource, read_file, stat_file
from wdsload.packing.sources.names import NO_SAMPLES, is_document, split_extension
from wdsload.packing.sources.walking import list_folder, names_under, place_in, walk_files

_TRANSCRIPTS = ".trans.txt"


def is_librispeech(root: str) -> bool:
    """Unlike the caption `a.trans.txt` of `a.flac`, a chapter's file goes with no one recording."""
    names = list(islice(names_under(root), 1000))
    return any(
        other.startswith(name.removesuffix(_TRANSCRIPTS) + "-")
        for name in names
        if name.endswith(_TRANSCRIPTS)
        for other in names
    )


def open_librispeech(root: str, group_by: str | None) -> RecordSource:
    if group_by not in (None, "speaker", "chapter", "folder"):
        raise UsageError(f"LibriSpeech can be grouped by speaker or chapter, not by {group_by!r}.")
    while len(inner := list_folder(root)[1]) == 1 and inner[0].lower() == "librispeech":
        root = os.path.join(root, inner[0])
    subsets = [name for name in inner if name.startswith(("train", "dev", "test"))]
    splits = subsets if len(subsets) > 1 else []

    def records() -> Iterator[Record | Bad]:
        for folder, files in walk_files(root, source.inputs):
            place = place_in(root, folder)
            lists = [name for name in files if name.endswith(_TRANSCRIPTS)]
            audio = {split_extension(name)[0]: name for name in files if not is_document(name)}
            split = place.partition("/")[0] if splits else None
            if splits and split not in splits:
                lists = []
            used = {*lists, *audio.values()}
            source.inputs[USED] += len(used)
            source.pass_over(NO_SAMPLES, [place + name for name in files if name not in used])
            for origin, key, text in _transcripts(folder, lists):
                try:
                    if key not in audio:
                        raise SampleError(f"there is no recording {key}, or it has two transcripts")
                    yield _record(folder, audio.pop(key), text, group_by)._replace(split=split)
                except SampleError as error:
                    yield Bad(origin, str(error))
            for name in audio.values():
                yield Bad(os.path.join(folder, name), f"no *{_TRANSCRIPTS} beside it has its line")

    description = f"{root}: recordings with transcripts, laid out as LibriSpeech"
    source = RecordSource([description], records(), splits=splits, tree=root)
    return source


def _transcripts(folder: str, names: list[str]) -> Iterator[tuple[str, str, bytes]]:
    for name in names:
        path = os.path.join(folder, name)
        data = read_file(stat_file(path)).removeprefix(b"\xef\xbb\xbf")
        for number, line in enumerate(data.splitlines(), 1):
            if words := line.strip().split(None, 1):
                yield f"{path}, line {number}", os.fsdecode(words[0]), b"".join(words[1:])


def _record(folder: str, name: str, text: bytes, group_by: str | None) -> Record:
    key, extension = split_extension(name)
    speaker, chapter = [*key.split("-"), ""][:2]
    path = os.path.join(folder, name)
    fields: dict[str, bytes | File] = {
        extension: stat_file(path),
        "txt": text,
        "json": json.dumps({"chapter": chapter, "speaker": speaker}).encode(),
    }
    group = speaker if group_by == "speaker" else f"{speaker}-{chapter}" if group_by else None
    return Record(escape_key(key), fields, path, group=group)
