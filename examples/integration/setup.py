from glob import glob

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="cpp")
folder = "build/derivgen/cpp/fastops"

setup(
    name="fastops",
    packages=["fastops"],
    ext_modules=[
        CppExtension(
            "fastops._nodes",
            sources=sorted(glob(f"{folder}/*.cpp")),
            # The headers, and the list of files, which changes when a source goes.
            depends=glob(f"{folder}/*", include_hidden=True),
            extra_compile_args=["-std=c++20"],
        )
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
