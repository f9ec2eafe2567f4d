"""Path patterns such as `scenes/{key}/{field}.png`."""

import os
import re
from itertools import groupby

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import USED, Bad, File, Record, RecordSource, stat_file
from wdsload.packing.sources.names import field_word, split_extension
from wdsload.packing.sources.walking import place_in, walk_files

_TOKEN = re.compile(r"\{([A-Za-z_]\w*)(?:=([^{}/]*))?\}|\*\*/|\*|\?")
_UNMATCHED = "files that the pattern does not match"
_LABELS = ("class", "label")


def is_pattern(text: str) -> bool:
    return any(token[1] for token in _TOKEN.finditer(text))


def open_pattern(pattern: str, group_by: str | None) -> RecordSource:
    text = os.path.expanduser(pattern).replace(os.sep, "/")
    first = _TOKEN.search(text)
    cut = text.rfind("/", 0, first.start() if first else None) + 1
    root, expression = os.path.abspath(text[:cut] or "."), _compile(text[cut:])
    names = [name for name in expression.groupindex if name not in ("field", "split")]
    if "key" not in names:
        raise UsageError(f"The pattern {pattern} needs a {{key}}, the part that names a sample.")
    if group_by is not None and group_by not in names:
        raise UsageError(
            f"The pattern has no {{{group_by}}} to group by: it has {', '.join(names)}."
        )

    levels = None if "**" in text else text.count("/", cut)
    source = RecordSource([f"files that match {pattern}"], ())
    found = _match_all(root, levels, expression, names, source)
    if not found:
        others = source.examples.get(_UNMATCHED)
        raise UsageError(
            f"No file matches {pattern}"
            + (f", though {root} holds files such as {others[0]}" if others else "")
            + ". Check the pattern, and put it in quotes."
        )
    source.inputs[USED] = len(found)
    source.splits = sorted({line.partition("\0")[0] for line in found} - {""})
    samples = groupby((line.split("\0") for line in found), lambda parts: parts[1::-1])
    source.records = (
        _record(root, expression, name, [parts[2] for parts in lines], group_by)
        for (name, _), lines in samples
    )
    return source


def _compile(pattern: str) -> re.Pattern[str]:
    parts, seen, at = [], set(), 0
    # Beside a choice that may be empty, a name must leave it as much as it can take.
    anything = "[^/]+?" if any(token[2] for token in _TOKEN.finditer(pattern)) else "[^/]+"
    for token in _TOKEN.finditer(pattern):
        parts.append(re.escape(pattern[at : token.start()]))
        at = token.end()
        if token[1] in seen:
            parts.append(f"(?P={token[1]})")
        elif token[1]:
            seen.add(token[1])
            choices = re.escape(token[2] or "").replace(r"\|", "|").replace(r"\*", "[^/]*")
            parts.append(f"(?P<{token[1]}>{choices or anything})")
        else:
            parts.append({"**/": "(?:[^/]+/)*", "*": "[^/]*", "?": "[^/]"}[token[0]])
    tail = re.escape(pattern[at:])
    if pattern.endswith(".*"):  # the whole extension, .nii.gz too, which `_match` takes off
        parts[-2:] = [parts[-2].removesuffix(r"\."), r"\.\x00"]
    elif re.fullmatch(r"\.jpe?g", pattern[at:], re.IGNORECASE):
        tail = r"\.jpe?g"
    return re.compile("".join(parts) + f"(?i:{tail})", re.DOTALL)


def _match(expression: re.Pattern[str], path: str) -> re.Match[str] | None:
    if r"\x00" in expression.pattern:
        folder, slash, name = path.rpartition("/")
        path = f"{folder}{slash}{split_extension(name)[0]}.\0"
    return expression.fullmatch(path)


def _match_all(
    root: str,
    levels: int | None,
    expression: re.Pattern[str],
    names: list[str],
    source: RecordSource,
) -> list[str]:
    """Sorted lines of split, sample name and path: the leanest way to hold a million."""
    found: list[str] = []
    for folder, files in walk_files(root, source.inputs, levels):
        place = place_in(root, folder)
        for file in files:
            if match := _match(expression, place + file):
                key = "/".join(match[name] for name in names)
                found.append(f"{match.groupdict().get('split', '')}\0{key}\0{place}{file}")
            else:
                source.pass_over(_UNMATCHED, [place + file])
    found.sort()
    return found


def _record(
    root: str, expression: re.Pattern[str], name: str, paths: list[str], group_by: str | None
) -> Record | Bad:
    fields: dict[str, bytes | File] = {}
    parts: dict[str, str] = {}
    origin = os.path.join(root, paths[0])
    for path in paths:
        match = _match(expression, path)
        parts = match.groupdict() if match else {}
        field = split_extension(path.rpartition("/")[2])[1]
        if word := field_word(parts.get("field", "").removesuffix(f".{field}")).strip("-"):
            field = field if word == field else f"{word}.{field}"
        if field in fields:
            raise UsageError(
                f"{path} and another file are both the field {field!r} of the sample {name!r}. "
                "Put {field} in the pattern, or a name such as {part} in place of a *."
            )
        try:
            fields[field] = stat_file(os.path.join(root, path))
        except SampleError as error:
            return Bad(origin, str(error))
    label = next((parts[part] for part in _LABELS if part in parts), None)
    group = parts[group_by] if group_by else None
    return Record(escape_key(name), fields, origin, label, group, parts.get("split"))
