"""Stands in for `grpcurl -plaintext -d JSON TARGET SERVICE/METHOD`, and also uses reflection."""

import sys

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

*_, data, target, name = sys.argv
service, method = name.split("/")
with grpc.insecure_channel(target) as channel:
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    found = pool.FindServiceByName(service).methods_by_name[method]
    request, reply = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
    call = channel.unary_unary(f"/{name}", request.SerializeToString, reply.FromString)
    answer = call(json_format.Parse(data, request()), timeout=60)
print(json_format.MessageToJson(answer, preserving_proto_field_name=True, indent=None))
