import os
import random
import signal

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

# No test may look for a real cloud, a metadata address or a telemetry server.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    GLOO_SOCKET_IFNAME="lo",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# A shell's background job ignores Ctrl-C. The processes that tests interrupt must not inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a timestamp, and xdist's workers must all collect the same names."""
    if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 100):
        return argname
    return None


@pytest.fixture
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
