"""Start a real server from what the chart put in the cluster: its volumes, environment and configuration."""

import base64
import tempfile
from pathlib import Path

import yaml

from tests.cluster.programs import LOOPBACK
from tests.llamastack.support import Server


def server_of(kubernetes, namespace, claims, scratch):
    """The release's server, not yet started. `claims` maps each volume claim to a folder that stands for it."""
    pod = kubernetes.only(namespace, "deployments")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    volumes = {}
    for volume in pod["volumes"]:
        if "persistentVolumeClaim" in volume:
            volumes[volume["name"]] = claims[volume["persistentVolumeClaim"]["claimName"]]
            continue
        folder = volumes[volume["name"]] = Path(tempfile.mkdtemp(dir=scratch))
        if "configMap" in volume:
            for name, text in kubernetes.all(namespace, "configmaps")[volume["configMap"]["name"]]["data"].items():
                (folder / name).write_text(text, encoding="utf-8")
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}

    def here(value):
        """A value with each path in the container moved to this machine. Only mounted paths exist."""
        if isinstance(value, dict):
            return {name: here(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(here, value))
        if not str(value).startswith("/"):
            return value
        [mount] = [mount for mount in mounts if Path(value).is_relative_to(mount)]
        return str(mounts[mount] / Path(value).relative_to(mount))

    env = {}
    for variable in container["env"]:
        if "value" in variable:
            env[variable["name"]] = here(variable["value"])
        else:
            source = variable["valueFrom"]["secretKeyRef"]
            secret = kubernetes.all(namespace, "secrets")[source["name"]]
            env[variable["name"]] = base64.b64decode(secret["data"][source["key"]]).decode()

    *command, path, flag, port = container["command"]
    assert (command, flag, int(port)) == (["llama", "stack", "run"], "--port", container["ports"][0]["containerPort"])
    config = here(yaml.safe_load(Path(here(path)).read_bytes()))
    assert config["server"]["host"] == LOOPBACK, "tests listen on loopback only: set listenAddress"
    return Server(here(container["workingDir"]), config=config, env=env)
