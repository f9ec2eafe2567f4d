"""What the summary of a job says about the events that conversions counted."""

from collections import Counter

_NOTES = {
    "dropped": "Samples that the map function left out: {}.",
    "oriented": (
        "Images that an EXIF tag says to turn or mirror: {}. They load as stored; pack with "
        "--upright to turn them."
    ),
    "stack": (
        "Animations and stacks of pages, which were copied unchanged together with the images of "
        "their size: {}."
    ),
    "coordinates": (
        "Samples whose image was resized or turned beside boxes, points or arrays that were not: "
        "{}. Pixel coordinates no longer match. Pack these images unchanged, and resize them with "
        "transform()."
    ),
    "unturned": (
        "Images with no EXIF turn of their own, left as they were beside a turned image of their "
        "size: {}. To turn them with it, name their field with --mask."
    ),
    "labels": (
        "Images of only a few values that were converted as pictures: {}. If they hold labels, "
        "name their field with --mask."
    ),
    # What an image lost; see `Traits`.
    "depth": "Images reduced to 8 bits a channel: {}. --image-format png keeps 16.",
    "frames": "JPEGs that lost the further pictures behind their first, such as depth maps: {}.",
    "transparency": (
        "Transparent images that were put on a white ground: {}. --image-format png or webp keeps "
        "transparency."
    ),
    "palette": (
        "Palette images that were converted as colours: {}. If they hold labels, name their field "
        "with --mask."
    ),
    "orientation": "Images that lost their EXIF orientation: {}. Pack with --upright to apply it.",
}


def conversion_notes(counts: Counter[str]) -> list[str]:
    return [note.format(f"{counts[event]:,}") for event, note in _NOTES.items() if counts[event]]
