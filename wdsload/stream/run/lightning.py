"""What a Loader must know of Lightning's training loop, to resume exactly under it.

Lightning asks for the length once, before it loads a state. And from a loader with no length it
fetches a batch ahead, before it sets the epoch. It offers no hook for either, so this looks at the
loop that is calling.
"""

import sys
from types import FrameType
from typing import Any


class FitLoop:
    def __init__(self, loop: Any, place: int) -> None:
        self._loop = loop
        self._place = place  # among its training loaders

    @classmethod
    def running(cls, loader: object) -> "FitLoop | None":
        """The one that is calling, if it trains on `loader`."""
        if "lightning" not in sys.modules and "pytorch_lightning" not in sys.modules:
            return None
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if frame.f_code.co_filename.endswith("fit_loop.py"):
                loop = frame.f_locals.get("self")
                loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", ())
                for place, other in enumerate(loaders):
                    if other is loader:
                        return cls(loop, place)
            frame = frame.f_back
        return None

    @property
    def batches_ahead(self) -> int:
        """Fetched, and not yet trained on."""
        return len(getattr(self._loop._data_fetcher, "batches", ()))

    def fetch_anew(self) -> None:
        iter(self._loop._data_fetcher)

    def follow_length(self, old: int, new: int) -> None:
        """Or it would end epochs early, or miss their validation."""
        loop, trainer, loaders = self._loop, self._loop.trainer, self._loop._combined_loader
        if loaders.limits[self._place] == old:
            loaders.limits = [new if n == self._place else x for n, x in enumerate(loaders.limits)]
        if loop.max_batches == old and len(loaders.flattened) == 1:
            loop.max_batches = new
            if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch:
                trainer.val_check_batch = max(1, int(new * trainer.val_check_interval))
