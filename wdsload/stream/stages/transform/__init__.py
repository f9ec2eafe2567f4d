"""transform() and views().

They first draw the geometry of all their rows, from headers alone. The renderer then decodes all
those crops in one call. Colour ops and foreign functions follow, a sample at a time.
"""

from wdsload.stream.stages.transform.base import Augmenting
from wdsload.stream.stages.transform.multi_crop import Views
from wdsload.stream.stages.transform.stage import Transform

__all__ = ["Augmenting", "Transform", "Views"]
