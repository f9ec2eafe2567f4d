"""COCO's JSON files of boxes or captions. Each listed image is a sample, annotated or not."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from wdsload.codecs.encode import encode_field
from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, File, Record, RecordSource, stat_file
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.manifest.roles import local_path
from wdsload.packing.sources.names import NO_SAMPLES, is_document, split_and_rest, split_extension
from wdsload.packing.sources.walking import list_folder, place_in, walk_files

_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]')
_ENTRY = re.compile(rb'"(file_name|coco_url|image_id|supercategory|categories)"\s*:')
_NAME = re.compile(r"(.*(annotation|instances|captions|coco).*|labels|result)\.json", re.I)
_KIND = re.compile(r"(instances|captions)_(.+)\.json")

Entry = dict[str, Any]


def is_coco(path: str) -> bool:
    if not path.lower().endswith(".json") or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        head = file.read(1 << 20).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    if len(set(_LIST.findall(head))) < 2 and os.path.getsize(path) <= 1 << 20:
        return False
    one_object = head.startswith(b"{") and not re.match(rb".*\}\s*\n\{", head)
    return one_object and bool(_LIST.search(head) and _ENTRY.search(head))


def find_coco(root: str) -> list[str]:
    """The annotation files of a folder: in it, in `annotations/`, or in a folder for each split."""
    folders = list_folder(root)[1]
    annotations = [name for name in folders if name.lower() == "annotations"]
    splits = [name for name in folders if split_and_rest(name)[0]]
    for names in [""], annotations, splits or folders[:1]:
        inner = [os.path.join(root, name) for name in names]
        paths = [os.path.join(f, n) for f in inner for n in list_folder(f)[0] if _NAME.fullmatch(n)]
        usual = [path for path in paths if _KIND.fullmatch(os.path.basename(path))]
        if found := list(filter(is_coco, usual or paths)):
            return found
    return []


def open_coco(
    paths: list[str], root: str | None, group_by: str | None, tree: str | None = None
) -> RecordSource:
    """Files that describe the same images are merged. Other sets of images become splits."""
    by_set: dict[str, list[str]] = defaultdict(list)
    for path in map(os.path.abspath, paths):
        by_set[_set_name(path, paths)].append(path)
    sets = {name: _ImageSet(name, files, root) for name, files in by_set.items()}
    names: dict[Any, str] = {}
    for each in sets.values():
        for number, name in each.categories.items():
            if names.setdefault(number, name) != name:
                raise UsageError(
                    f"The category {number} is {names[number]!r} in one file and {name!r} in "
                    f"{each.paths[0]}. Pack the files one by one."
                )
    ids = sorted(names, key=lambda number: (isinstance(number, str), number))
    numbers = {number: position for position, number in enumerate(ids)}
    crowds = any(each.has_crowds for each in sets.values())
    splits = list(sets) if len(sets) > 1 else []

    def records() -> Iterator[Record | Bad]:
        used = {path for each in sets.values() for path in each.paths}
        for name, each in sets.items():
            for where, image, annotations in each.images():
                try:
                    path = each.image_path(image)
                    used.add(path)
                    fields = {split_extension(os.path.basename(path))[1]: stat_file(path)}
                    more = _annotation_fields(image, annotations, each.has_boxes, numbers, crowds)
                    if group_by is not None and group_by not in image:
                        raise UsageError(f"{where} has no {group_by!r} to group by.")
                except SampleError as error:
                    yield Bad(where, str(error))
                    continue
                place = place_in(each.folder, os.path.dirname(path)) * path.startswith(each.folder)
                key = escape_key(place + split_extension(os.path.basename(path))[0])
                group = None if group_by is None else str(image[group_by])
                yield Record(key, {**fields, **more}, where, None, group, name if splits else None)
            yield from each.strays()
        source.inputs[USED] = len(used)
        if tree:  # a file that is named may well list only some of the images
            yield from _unlisted(os.path.abspath(tree), used, source)

    description = [f"{', '.join(paths[:4])}: COCO annotations"]
    description += [f"  images in {each.folder}" for each in sets.values()]
    classes = [names[number] for number in ids] or None
    source = RecordSource(description, records(), classes, splits, "rename", tree=tree)
    return source


def _unlisted(tree: str, used: set[str], source: RecordSource) -> Iterator[Bad]:
    for folder, files in walk_files(tree, source.inputs):
        for name in files:
            if (path := os.path.join(folder, name)) in used:
                continue
            if is_document(name):
                source.pass_over(NO_SAMPLES, [place_in(tree, folder) + name])
            else:
                yield Bad(path, "the COCO annotations do not list it")


def _set_name(path: str, paths: list[str]) -> str:
    """`train2017` for `instances_train2017.json`, and `train` for `train/_annotations.json`."""
    folder, name = os.path.split(path)
    if match := _KIND.fullmatch(name):
        return match[2]
    apart = len({os.path.dirname(other) for other in paths}) > 1
    return os.path.basename(folder) if apart else split_extension(name)[0]


class _ImageSet:
    """The images of one split, with their annotations from one file or several."""

    def __init__(self, name: str, paths: list[str], root: str | None) -> None:
        self.paths = paths
        self.categories: dict[Any, str] = {}
        self._images: dict[Any, Entry] = {}
        self._annotations: dict[Any, list[Entry]] = defaultdict(list)
        for path in paths:
            try:
                with open(path, "rb") as file:
                    self._add(json.load(file))
            except (ValueError, RecursionError, TypeError, KeyError, AttributeError) as error:
                cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
                raise UsageError(f"{path} cannot be read as COCO: {cause}. Check it.") from None
        everything = [each for group in self._annotations.values() for each in group]
        self.has_boxes = bool(self.categories) or any("bbox" in each for each in everything)
        self.has_crowds = any(map(_is_crowd, everything))
        self.folder = self._find_folder(name, root)

    def images(self) -> Iterator[tuple[str, Entry, list[Entry]]]:
        for number, image in self._images.items():
            yield f"{self.paths[0]}, image {number}", image, self._annotations.pop(number, [])

    def strays(self) -> Iterator[Bad]:
        """After `images`."""
        for number in self._annotations:
            yield Bad(f"{self.paths[0]}, image {number!r}", "it has annotations, but is not listed")

    def image_path(self, image: Entry) -> str:
        return local_path(self.folder, _file_name(image))

    def _add(self, document: Entry) -> None:
        images = {image["id"]: image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise ValueError("two images have the same id")
        for number, image in images.items():
            if _file_name(self._images.setdefault(number, image)) != _file_name(image):
                raise ValueError(f"the image {number} is another one in {self.paths[0]}")
        self.categories |= {
            each["id"]: str(each["name"]).strip() for each in document.get("categories", ())
        }
        for annotation in document.get("annotations") or ():
            self._annotations[annotation["image_id"]].append(annotation)

    def _find_folder(self, name: str, root: str | None) -> str:
        beside = os.path.dirname(self.paths[0])
        tops = [os.path.abspath(root)] if root else [beside, os.path.dirname(beside)]
        inner = (name, os.path.join("images", name), "", "images", "data")
        folders = [os.path.normpath(os.path.join(top, each)) for top in tops for each in inner]
        for image in self._images.values():
            for folder in folders:
                if os.path.isfile(local_path(folder, _file_name(image))):
                    return folder
        if not self._images:
            return tops[0]
        raise UsageError(
            f"{self.paths[0]} lists images such as {_file_name(image)}, which is not in {tops[-1]} "
            "or a usual folder under it. Say which folder holds them:"
            + suggest("--root", "FOLDER", source=self.paths[0])
        )


def _file_name(image: Entry) -> str:
    """LVIS gives only a URL, whose end is the path in COCO's folders."""
    return str(image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:]))


def _annotation_fields(
    image: Entry, annotations: list[Entry], has_boxes: bool, numbers: dict[Any, int], crowds: bool
) -> dict[str, bytes | File]:
    captions = [str(each["caption"]) for each in annotations if _is_caption(each)]
    objects = [each for each in annotations if not _is_caption(each)]
    fields: dict[str, Any] = {}
    described = dict(image)
    if has_boxes or objects:
        try:
            corners = np.array([each["bbox"] for each in objects], float).reshape(len(objects), 4)
            labels = [numbers[each["category_id"]] for each in objects]
        except (KeyError, TypeError, ValueError):
            raise SampleError(
                "an annotation lacks a bbox of four numbers, or a category_id that is listed"
            ) from None
        if not np.isfinite(corners).all() or (corners[:, 2:] < 0).any():
            raise SampleError("a bbox has a negative size, or a value that is no number")
        corners[:, 2:] += corners[:, :2]
        fields = {"boxes.npy": corners.astype(np.float32), "labels.npy": np.array(labels, np.int64)}
        if crowds:
            fields["crowd.npy"] = np.array(list(map(_is_crowd, objects)), bool)
        described["annotations"] = objects
    if captions:
        fields["txt"], described["captions"] = captions[0].encode("utf-8", "replace"), captions
    fields["json"] = json.dumps(described, sort_keys=True).encode()
    return {name: encode_field(name, value) for name, value in fields.items()}


def _is_crowd(annotation: Entry) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _is_caption(annotation: Entry) -> bool:
    return "caption" in annotation and "bbox" not in annotation
