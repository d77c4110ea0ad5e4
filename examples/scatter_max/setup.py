from glob import glob
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="cpp")
nodes = "build/derivgen/cpp/scatter"

setup(
    packages=["scatter"],
    ext_modules=[
        CppExtension(
            "scatter._ops",
            sources=["csrc/kernels.cpp", *sorted(glob(f"{nodes}/*.cpp"))],
            depends=["csrc/kernels.h", *glob(f"{nodes}/*", include_hidden=True)],
            include_dirs=[str(Path("csrc").resolve())],
            extra_compile_args=["-std=c++20"],
        )
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
