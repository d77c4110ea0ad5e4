import os
from glob import glob

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="cpp")
folder = "build/derivgen/cpp/fastops"
flags = ["/std:c++20", "/bigobj"] if os.name == "nt" else ["-std=c++20"]
major, minor = torch.__version__.split(".")[:2]

setup(
    name="fastops",
    packages=["fastops"],
    # The library loads only on the release that it was built with.
    install_requires=[f"torch=={major}.{minor}.*"],
    ext_modules=[
        CppExtension(
            "fastops._nodes",
            sources=sorted(glob(f"{folder}/*.cpp")),
            # The headers, and the list of files, which changes when a source goes.
            depends=glob(f"{folder}/*", include_hidden=True),
            extra_compile_args=flags,
        )
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
