"""What the summary of a job says about the losses that its flags asked for."""

from collections import Counter

_NOTES = {
    "dropped": "Samples that the map function left out: {}.",
    "depth": "Images reduced to 8 bits a channel: {}. --image-format png keeps 16.",
    "transparency": (
        "Transparent images that were put on a white ground: {}. --image-format png or webp keeps "
        "transparency."
    ),
}


def conversion_notes(counts: Counter[str]) -> list[str]:
    return [note.format(f"{counts[event]:,}") for event, note in _NOTES.items() if counts[event]]
