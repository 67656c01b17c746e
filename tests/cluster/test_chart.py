"""The chart, installed in a real API server, and real servers started from what it installed."""

import json
import shutil

import pytest

from tests.cluster.pod import server_of
from tests.cluster.programs import CHART, LOOPBACK
from tests.llamastack.support import BENCHMARKS, scores, states
from tests.support.docs import run_page
from tests.support.evidence import DID_JSON, FIVE_RESULTS, FIXTURES, KEY_FILE, ROOT

REQUIRED = {
    "image": {"repository": "csoai-min"},
    "didJson": DID_JSON.read_text(),
    "bundles": {"existingClaim": "evidence"},
}
ON_LOOPBACK = {"listenAddress": LOOPBACK}
POSTGRESQL = {"host": "db", "passwordSecret": "db"}
FROM_ANYWHERE = {"networkPolicy": {"alsoFrom": [{"namespaceSelector": {}}]}}
EXPOSED = FROM_ANYWHERE | {"auth": {"enabled": True}}
INGRESS = {"enabled": True, "host": "evidence.invalid", "tlsSecret": "tls"}


@pytest.fixture
def namespace(kubernetes):
    return kubernetes.namespace()


@pytest.fixture
def install(kubernetes, namespace):
    """Install or upgrade, see that the API server admits the pod, and return the Deployment."""

    def run(*words, release="test", **values):
        done = kubernetes.helm(
            "upgrade", "--install", release, CHART, "-n", namespace, *words, values=REQUIRED | values
        )
        assert (done.returncode, done.stderr) == (0, "")
        deployment = kubernetes.only(namespace, "deployments")
        name = f"pod-{deployment['metadata']['generation']}"
        pod = kubernetes.create(namespace, "pods", name, spec=deployment["spec"]["template"]["spec"])
        assert pod.is_success, pod.text
        return deployment["spec"]

    return run


@pytest.fixture
def server(kubernetes, namespace, tmp_path):
    (tmp_path / "data").mkdir()
    claims = {"evidence": FIXTURES / "batches", "test-csoai": tmp_path / "data"}
    return lambda: server_of(kubernetes, namespace, claims, tmp_path)


def test_it_passes_lint(kubernetes):
    done = kubernetes.helm("lint", "--strict", CHART, values=REQUIRED)
    assert done.returncode == 0, done.stdout


def test_the_default_is_restricted_probed_bounded_and_private(kubernetes, namespace, install):
    template = install()["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    [container] = pod["containers"]
    assert "initContainers" not in pod
    assert pod["automountServiceAccountToken"] is False
    assert container["securityContext"]["readOnlyRootFilesystem"]
    probes = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    assert probes == ["/v1/version", "/v1/health", "/v1/version"]
    assert container["resources"]["requests"]["memory"] and container["resources"]["limits"]["memory"]
    assert {mount["name"] for mount in container["volumeMounts"] if not mount.get("readOnly")} == {"tmp", "data"}
    assert kubernetes.all(namespace, "configmaps")["test-csoai-did"]["data"] == {"did.json": REQUIRED["didJson"]}

    service, policy = (kubernetes.only(namespace, kind)["spec"] for kind in ("services", "networkpolicies"))
    assert service["type"] == "ClusterIP"
    assert service["selector"] == policy["podSelector"]["matchLabels"]
    assert service["selector"].items() <= labels.items()
    assert [rule["from"] for rule in policy["ingress"]] == [[{"podSelector": {}}]]
    assert not kubernetes.all(namespace, "ingresses")

    del container["securityContext"]  # The control: this namespace does refuse a pod that is not restricted.
    assert "violates PodSecurity" in kubernetes.create(namespace, "pods", "control", spec=pod).text


def test_an_upgrade_changes_the_benchmarks_and_keeps_the_jobs(kubernetes, namespace, install, server):
    before = install(benchmarks={"changed": {"bundles": ["2-tampered"]}, "removed": {"bundles": ["."]}}, **ON_LOOPBACK)
    with server() as running:
        old = running.job("changed")
        assert states(running.result(old)) == ["INVALID"]

    added = {"bundles": ["/bundles/1-valid"], "subject": "https://calendar.*"}
    after = install(benchmarks={"changed": {"bundles": ["."]}, "2027": added}, **ON_LOOPBACK)
    assert after["template"]["metadata"] != before["template"]["metadata"], "the pod would not be replaced"
    with server() as running:
        assert {b["identifier"] for b in running.http.get(BENCHMARKS).json()["data"]} == {"changed", "2027"}
        assert states(running.result(running.job("changed"))) == FIVE_RESULTS
        assert states(running.result(old)) == ["INVALID"]
        assert scores(running.result(running.job("2027")))["aggregated_results"]["expectations"]["hold"] is True

    assert kubernetes.helm("rollback", "test", "-n", namespace).returncode == 0
    with server() as running:
        assert states(running.result(running.job("changed"))) == ["INVALID"]

    assert kubernetes.helm("uninstall", "test", "-n", namespace).returncode == 0
    assert "deletionTimestamp" not in kubernetes.only(namespace, "persistentvolumeclaims")["metadata"]


def test_an_upgrade_to_two_replicas_on_postgresql(kubernetes, namespace, install, server, postgres):
    install()
    kubernetes.create(namespace, "secrets", "db", stringData={"password": postgres.password}).raise_for_status()
    kubernetes.create(namespace, "configmaps", "ca", data={"ca.crt": postgres.certificate.read_text()})
    settings = POSTGRESQL | {"host": LOOPBACK, "port": postgres.port, "database": postgres.database()}
    storage = {"type": "postgresql", "postgresql": settings | {"sslMode": "verify-full", "caConfigMap": "ca"}}
    assert install(replicas=2, storage=storage, benchmarks={"all": {"bundles": ["."]}}, **ON_LOOPBACK)["replicas"] == 2
    assert kubernetes.only(namespace, "poddisruptionbudgets")["spec"]["maxUnavailable"] == 1
    assert postgres.password not in str(kubernetes.all(namespace, "configmaps"))
    with server() as first, server() as second:
        assert states(second.result(first.job("all"))) == FIVE_RESULTS


def test_authentication_with_the_clusters_tokens(kubernetes, install, server):
    auth = {"enabled": True, "provider": {"api_server_url": kubernetes.url}}
    install(auth=auth, benchmarks={"shared": {"bundles": ["."]}}, **ON_LOOPBACK)
    with server() as running:
        for probe in ("/v1/health", "/v1/version"):
            assert running.http.get(probe).is_success, "the probes carry no token"
        assert running.post_job("shared").status_code == 401
        running.http.headers["authorization"] = "Bearer wrong"
        assert running.post_job("shared").status_code == 401

        running.http.headers["authorization"] = f"Bearer {kubernetes.tokens['first']}"
        name = running.benchmark(["."])
        private, shared = running.job(name), running.job("shared")
        assert states(running.result(private)) == FIVE_RESULTS

        running.http.headers["authorization"] = f"Bearer {kubernetes.tokens['second']}"
        assert states(running.result(shared)) == FIVE_RESULTS
        refused = [running.post_job(name), running.evaluate(name, [{"bundle": "."}]), running.result(private)]
        refused += [running.http.get(private), running.http.delete(private)]
        assert [response.status_code for response in refused] == [404] * 5


def test_a_new_pinned_document_replaces_the_pod_however_it_was_saved(kubernetes, namespace, install, tmp_path):
    before = install()
    saved = REQUIRED["didJson"].replace("\n", "\r\n")
    (tmp_path / "did.json").write_bytes(saved.encode("utf-8-sig"))
    after = install("--set-file", f"extraDidJson.other={tmp_path / 'did.json'}")
    assert after["template"]["metadata"] != before["template"]["metadata"]
    maps = kubernetes.all(namespace, "configmaps")
    assert maps["test-csoai-did"]["data"]["other.did.json"] == saved
    assert "/etc/csoai-keys/other.did.json" in maps["test-csoai"]["data"]["run.yaml"]


def test_every_option_at_once_is_admitted(kubernetes, namespace, install):
    spec = install(
        release="1." + "x" * 51,
        image={"repository": "csoai-min", "digest": "sha256:" + "0" * 64, "pullSecrets": ["pull"]},
        bundles={"volume": {"csi": {"driver": "files.invalid", "readOnly": True}}},
        storage={"sqlite": {"existingClaim": "mine"}},
        service={"type": "LoadBalancer", "port": 80, "annotations": {"a": "b"}},
        ingress=INGRESS | {"className": "public"},
        podSecurityContext={"runAsUser": None, "runAsGroup": None, "fsGroup": None},
        jobs={"ttlSeconds": 31_536_000},
        extraEnv=[{"name": "A", "value": "b"}],
        podAnnotations={"a": "b"},
        nodeSelector={"a": "b"},
        tolerations=[{"operator": "Exists"}],
        **EXPOSED,
    )
    assert "runAsUser" not in spec["template"]["spec"]["securityContext"]
    assert spec["template"]["spec"]["containers"][0]["image"] == "csoai-min@sha256:" + "0" * 64
    assert kubernetes.only(namespace, "ingresses")["spec"]["tls"][0]["hosts"] == ["evidence.invalid"]
    assert len(kubernetes.only(namespace, "networkpolicies")["spec"]["ingress"][0]["from"]) == 2
    assert not kubernetes.all(namespace, "persistentvolumeclaims")


def test_the_usual_values_reach_the_pod(kubernetes, namespace, install):
    priority = {"metadata": {"name": namespace}, "value": 10}
    kubernetes.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", json=priority).raise_for_status()
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}
    volume, mount = {"name": "more", "emptyDir": {}}, {"name": "more", "mountPath": "/more"}
    template = install(
        fullnameOverride="evidence",
        podLabels={"team": "release"},
        serviceAccount={"create": True, "annotations": {"a": "b"}},
        priorityClassName=namespace,
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
        topologySpreadConstraints=[spread],
    )["template"]
    pod = template["spec"]
    assert template["metadata"]["labels"]["team"] == "release"
    assert (pod["serviceAccountName"], pod["priorityClassName"]) == ("evidence", namespace)
    assert (pod["volumes"][-1], pod["containers"][0]["volumeMounts"][-1]) == (volume, mount)
    assert pod["topologySpreadConstraints"] == [spread]
    assert kubernetes.all(namespace, "serviceaccounts")["evidence"]["metadata"]["annotations"]["a"] == "b"
    for kind in ("deployments", "services", "networkpolicies", "persistentvolumeclaims"):
        assert list(kubernetes.all(namespace, kind)) == ["evidence"]

    kubernetes.create(namespace, "serviceaccounts", "mine").raise_for_status()
    pod = install(fullnameOverride="evidence", serviceAccount={"name": "mine"})["template"]["spec"]
    assert pod["serviceAccountName"] == "mine"
    assert set(kubernetes.all(namespace, "serviceaccounts")) == {"default", "mine"}


def test_values_reused_from_an_earlier_chart_lack_the_newer_ones(kubernetes):
    newer = ["fullnameOverride", "serviceAccount", "podLabels", "priorityClassName", "extraVolumes"]
    newer += ["extraVolumeMounts", "topologySpreadConstraints"]
    done = kubernetes.helm(
        "template", CHART, values=REQUIRED | dict.fromkeys(newer) | {"jobs": {"maxRequestBytes": None}}
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("version", "status"), [("1.27.9", 1), ("1.28.0", 0), ("1.28.3-eks-4f4795d", 0)])
def test_the_cluster_must_have_the_api_that_authentication_calls(kubernetes, version, status):
    assert kubernetes.helm("template", CHART, "--kube-version", version, values=REQUIRED).returncode == status


def with_secret(**members):
    document = json.loads(REQUIRED["didJson"])
    document["verificationMethod"][0] |= members
    return json.dumps(document)


SECRET = json.loads(KEY_FILE.read_bytes())["seed"]
PRIVATE = {
    "key file": KEY_FILE.read_text(),
    "JWK": with_secret(publicKeyJwk={"kty": "OKP", "crv": "Ed25519", "x": "x", "d": SECRET}),
    "escaped name": with_secret(publicKeyJwk={"d": SECRET}).replace('"d"', '"\\u0064"'),
    "privateKeyMultibase": with_secret(privateKeyMultibase=SECRET),
    "secretKeyMultibase": with_secret(secretKeyMultibase=SECRET),
    "PEM": f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n",
}


@pytest.mark.parametrize("value", ["didJson", "extraDidJson.other"])
@pytest.mark.parametrize("kind", PRIVATE)
def test_a_private_key_is_refused_and_not_shown(kubernetes, tmp_path, kind, value):
    (tmp_path / "file").write_text(PRIVATE[kind])
    done = kubernetes.helm("template", CHART, "--set-file", f"{value}={tmp_path / 'file'}", values=REQUIRED)
    assert done.returncode == 1
    assert "holds private key material" in done.stderr
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["csoai/did.json", "getvda/acp-did.json"])
def test_the_issuers_real_documents_are_accepted(kubernetes, public, name):
    done = kubernetes.helm("template", CHART, "--set-file", f"didJson={public / name}", values=REQUIRED)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"didJson": ""}, "didJson is required"),
        ({"didJson": "did.json"}, "--set-file"),
        ({"image": {}}, "image.repository"),
        ({"bundles": {}}, "bundles.existingClaim"),
        ({"bundles": {"existingClaim": "a", "volume": {"configMap": {"name": "b"}}}}, "not both"),
        ({"bundles": {"volume": {"hostPath": {"path": "/evidence"}}}}, "hostPath"),
        ({"replicas": 2}, "storage.type=postgresql"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"storage": {"type": "postgresql", "postgresql": {"host": "db"}}}, "passwordSecret"),
        ({"storage": {"type": "postgresql", "postgresql": POSTGRESQL | {"sslMode": "verify-full"}}}, "caConfigMap"),
        ({"benchmarks": {"a": {}}}, "bundles"),
        ({"benchmarks": {"a": {"bundles": "nightly"}}}, "bundles"),
        ({"benchmarks": {"a": {"bundles": ["/etc"]}}}, "bundles"),
        ({"benchmarks": {"a": {"bundles": ["a/../.."]}}}, "bundles"),
        ({"benchmarks": {"a" * 256: {"bundles": ["."]}}}, "maxLength"),
        ({"didJson": '{"id": "did:web:example.org"}'}, "not a DID document"),
        ({"service": {"type": "NodePort"}, "auth": {"enabled": True}}, "networkPolicy.alsoFrom"),
        ({"service": {"type": "NodePort"}} | FROM_ANYWHERE, "auth.enabled"),
        ({"service": {"type": "LoadBalancer"}, "networkPolicy": {"enabled": False}}, "auth.enabled"),
        ({"ingress": INGRESS} | FROM_ANYWHERE, "auth.enabled"),
        ({"ingress": INGRESS | {"tlsSecret": ""}} | EXPOSED, "ingress.tlsSecret"),
        ({"ingress": INGRESS | {"host": ""}} | EXPOSED, "ingress.host"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "podLabels"),
        ({"serviceAccount": {"annotations": {"a": "b"}}}, "serviceAccount.create"),
        ({"fullnameOverride": "Not.A.Name"}, "fullnameOverride"),
        ({"auth": {"provider": {"type": "github_token"}}}, "auth.enabled"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(kubernetes, values, named):
    done = kubernetes.helm("template", CHART, values=REQUIRED | values)
    assert done.returncode == 1
    assert named in done.stderr


def test_the_docs_page(kubernetes, tmp_path):
    shutil.copytree(ROOT / "extras/helm", tmp_path / "extras/helm")
    kubernetes.namespace("evidence")
    run_page("docs/helm.md", tmp_path, kubernetes.env)
    assert kubernetes.only("evidence", "deployments")["spec"]["replicas"] == 3
