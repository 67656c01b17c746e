"""Print what the installed SDK, version 2, knows of the protocol."""

import json
import typing

import mcp_types
from mcp.shared import inbound
from mcp_types import methods, version


def params_of(model):
    annotation = model.model_fields["params"].annotation
    params = (typing.get_args(annotation) or [annotation])[0]
    return {field.alias or name for name, field in params.model_fields.items()}


requests = {}
for (method, _), model in methods.CLIENT_REQUESTS.items():
    requests[method] = sorted({*requests.get(method, ()), *params_of(model)})
constants = ["PROTOCOL_VERSION_META_KEY", "CLIENT_CAPABILITIES_META_KEY", "CLIENT_INFO_META_KEY", "HEADER_MISMATCH"]
known = {
    "requests": requests,
    "notifications": sorted({method for method, _ in methods.CLIENT_NOTIFICATIONS}),
    "versions": [version.HANDSHAKE_PROTOCOL_VERSIONS[-1], *version.MODERN_PROTOCOL_VERSIONS],
    "constants": [getattr(mcp_types, name) for name in constants],
    "headers": [inbound.MCP_METHOD_HEADER, inbound.MCP_NAME_HEADER, inbound.MCP_PARAM_HEADER_PREFIX],
    "named": dict(inbound.NAME_BEARING_METHODS),
}
print(json.dumps(known))
