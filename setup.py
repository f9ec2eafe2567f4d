"""Builds the C kernel. If that fails, the install goes on without it."""

import os
import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = "wdsload/kernel/c"
# Free-threaded builds have no stable ABI.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildKernel(build_ext):
    def build_extension(self, extension):
        if self.compiler.compiler_type != "msvc":
            flags = "-std=c11 -O3 -fno-wrapv -fvisibility=hidden -ffp-contract=off"
            extension.extra_compile_args = flags.split()
        super().build_extension(extension)


kernel = Extension(
    "wdsload.kernel._native",
    sources=sorted(glob(f"{SOURCES}/*.c")),
    depends=sorted(glob(f"{SOURCES}/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
    py_limited_api=STABLE_ABI,
    optional=os.environ.get("WDSLOAD_KERNEL") not in ("on", "portable"),
)
setup(
    ext_modules=[kernel],
    cmdclass={"build_ext": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
