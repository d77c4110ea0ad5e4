import os
from glob import glob
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="cpp")
nodes = "build/derivgen/cpp/scatter"
flags = ["/std:c++20", "/bigobj"] if os.name == "nt" else ["-std=c++20"]
major, minor = torch.__version__.split(".")[:2]

setup(
    packages=["scatter"],
    # The library loads only on the release that it was built with.
    install_requires=[f"torch=={major}.{minor}.*"],
    ext_modules=[
        CppExtension(
            "scatter._ops",
            sources=["csrc/kernels.cpp", *sorted(glob(f"{nodes}/*.cpp"))],
            depends=["csrc/kernels.h", *glob(f"{nodes}/*", include_hidden=True)],
            include_dirs=[str(Path("csrc").resolve())],
            extra_compile_args=flags,
        )
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
