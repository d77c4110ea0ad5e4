from setuptools import setup

import derivgen

derivgen.generate("derivatives.yaml", "build/derivgen", targets="python")

setup(
    packages=["lean", "lean._ops", "lean._ops._runtime"],
    package_dir={"lean._ops": "build/derivgen/python/lean"},
)
