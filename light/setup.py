"""Takes the compile step from the full project, and writes nothing to its tree."""

import runpy
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[1]


class CopyAndCompile(build_py):
    def run(self) -> None:
        super().run()
        with chdir(ROOT):
            runpy.run_path("setup.py")["compile_sources"](Path(self.build_lib))


with TemporaryDirectory() as folder:  # a build folder that is used again keeps deleted modules
    setup(
        cmdclass={"build_py": CopyAndCompile},
        options={"build": {"build_base": folder}, "egg_info": {"egg_base": folder}},
    )
