from setuptools import setup

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="python")

setup(
    packages=["fused_norm", "fused_norm._ops", "fused_norm._ops._runtime"],
    package_dir={"fused_norm._ops": "build/derivgen/python/fused_norm"},
)
