import subprocess
import sys
import sysconfig

from setuptools import setup

command = [sys.executable, "-m", "derivgen", "build", "--target", "python"]
subprocess.run(command, check=True)

setup(
    packages=["fastnorm", "fastnorm._runtime"],
    package_dir={"fastnorm": "build/derivgen/python/fastnorm"},
    package_data={"fastnorm": ["*kernels-*"]},
    # The kernels depend on the platform, and on no release of Python or of torch.
    options={"bdist_wheel": {"plat_name": sysconfig.get_platform()}},
)
