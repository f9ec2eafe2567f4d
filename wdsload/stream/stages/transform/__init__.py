"""transform() and views().

They first draw the geometry of all their rows, from headers alone. The renderer then decodes all
those crops in one call. Colour ops and foreign functions follow, a sample at a time.
"""

from wdsload.stream.stages.transform.base import Augmenting
from wdsload.stream.stages.transform.stage import Transform
from wdsload.stream.stages.transform.views import Views

__all__ = ["Augmenting", "Transform", "Views"]
