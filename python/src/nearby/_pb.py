"""The messages of nearby.v1, made from its descriptor.

Generated code would refuse any protobuf older than the one that built the package.
"""

from importlib.resources import files

# Importing `struct_pb2` puts the descriptor that ours depends on into the pool.
from google.protobuf import descriptor_pb2, message_factory, struct_pb2

_files = descriptor_pb2.FileDescriptorSet.FromString((files("nearby") / "_pb.bin").read_bytes())
DESCRIPTOR = struct_pb2.DESCRIPTOR.pool.AddSerializedFile(_files.file[0].SerializeToString())

for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_message)
