"""Compiles the API's descriptor and type stubs into the package, each time that it is built."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileApi(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "src")
        outputs = ["--descriptor_set_out=nearby/_pb.bin", "--pyi_out=."]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, "nearby/_pb.proto"]
        subprocess.run(protoc, cwd=source, check=True)
        (source / "nearby/_pb_pb2.pyi").replace(source / "nearby/_pb.pyi")
