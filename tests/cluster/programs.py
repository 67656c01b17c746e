"""Real PostgreSQL, etcd and kube-apiserver on loopback, and helm. All are found on PATH."""

import datetime
import ipaddress
import json
import os
import shutil
import signal
import ssl
import subprocess
import uuid
from contextlib import closing, suppress

import httpx
import psycopg2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.llamastack.support import DEADLINE, free_port, wait_for
from tests.support.evidence import ROOT

CHART = ROOT / "extras/helm"
LOOPBACK = "127.0.0.1"


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; see docs/helm.md"
    return path


def self_signed(folder):
    """Write a certificate for loopback and its key, and return their paths."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=csoai-min tests"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), False
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    (folder / "tls.crt").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "tls.key").touch(0o600)
    (folder / "tls.key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return folder / "tls.crt", folder / "tls.key"


def _wait_until_up(process, log, answers):
    def up():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.TransportError, psycopg2.OperationalError):
            return answers()

    wait_for(up, f"{process.args[0]} to start")


class Postgres:
    """With a password and TLS, as a managed database has. It refuses to run as root, so root runs it as nobody."""

    user = "csoai"
    password = "0123456789"  # Digits alone, which the stack's ${env.NAME} would turn into a number.

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.certificate, self._key = self_signed(folder)
        (folder / "password").write_text(self.password)
        self._options = {"cwd": folder}
        if os.geteuid() == 0:
            self._options["user"] = "nobody"
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")
        command = [program("initdb"), "data", "-U", self.user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        done = subprocess.run([*command, "--no-locale", "--no-sync"], capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr

    def start(self):
        settings = {"listen_addresses": LOOPBACK, "port": self.port, "unix_socket_directories": "", "fsync": "off"}
        settings |= {"ssl": "on", "ssl_cert_file": self.certificate, "ssl_key_file": self._key}
        command = [program("postgres"), "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
        with open(self.folder / "log", "wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        _wait_until_up(self.process, self.folder / "log", lambda: self.query("postgres", "SELECT 1"))

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(DEADLINE)

    def query(self, database, statement):
        options = {"host": LOOPBACK, "port": self.port, "user": self.user, "password": self.password}
        with closing(psycopg2.connect(dbname=database, **options)) as connection:
            connection.autocommit = True
            (cursor := connection.cursor()).execute(statement)
            return cursor.fetchall() if cursor.description else None

    def database(self):
        """Create an empty database, and return its name."""
        name = f"db{uuid.uuid4().hex}"
        self.query("postgres", f"CREATE DATABASE {name}")
        return name


class Kubernetes:
    """An API server with its admission checks. There is no node, so no pod ever runs."""

    def __init__(self, folder):
        self.folder, self.url, self._processes = folder, f"https://{LOOPBACK}:{free_port()}", []
        self.certificate, self._key = self_signed(folder)
        self.tokens = {user: uuid.uuid4().hex for user in ("admin", "first", "second")}
        groups = {"admin": "system:masters"}
        lines = [f"{token},{user},{user},{groups.get(user, 'users')}\n" for user, token in self.tokens.items()]
        (folder / "tokens.csv").write_text("".join(lines))
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.tokens["admin"]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        # Whatever cluster the person running the tests is logged in to, helm sees only this one.
        self.env = {name: "" for name in os.environ if name.startswith(("HELM_", "KUBE"))}
        self.env |= {f"HELM_{name}_HOME": str(folder / "helm") for name in ("CACHE", "CONFIG", "DATA")}
        self.env |= {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}
        self.api = httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {self.tokens['admin']}"},
            verify=ssl.create_default_context(cafile=self.certificate),
            timeout=DEADLINE,
            trust_env=False,
        )

    def start(self):
        clients, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        etcd = {"data-dir": "etcd", "listen-client-urls": clients, "advertise-client-urls": clients}
        etcd |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
        self._run("etcd", etcd, lambda: httpx.get(f"{clients}/health", trust_env=False).is_success)
        server = {
            "etcd-servers": clients,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.url.rpartition(":")[2],
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self._key,
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self._key,
            "service-account-signing-key-file": self._key,
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        self._run("kube-apiserver", server, lambda: self.api.get("/readyz").is_success)

    def _run(self, name, flags, answers):
        command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        with open(self.folder / f"{name}.log", "wb") as log:
            self._processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))
        _wait_until_up(self._processes[-1], self.folder / f"{name}.log", answers)

    def stop(self):
        self.api.close()
        for process in self._processes:
            process.kill()
            process.wait()

    def helm(self, *words, values=None):
        command = [program("helm"), *map(str, words), *(["--values", "-"] if values else [])]
        env = os.environ | self.env
        return subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True, timeout=600)

    def namespace(self, name=None):
        """A new namespace that enforces the restricted Pod Security level, with what a controller would add to it."""
        name = name or f"ns-{uuid.uuid4().hex[:12]}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.api.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}).raise_for_status()
        self.create(name, "serviceaccounts", "default").raise_for_status()
        self.create(name, "configmaps", "kube-root-ca.crt", data={"ca.crt": self.certificate.read_text()})
        return name

    def create(self, namespace, kind, name, **members):
        return self.api.post(f"/api/v1/namespaces/{namespace}/{kind}", json={"metadata": {"name": name}, **members})

    def all(self, namespace, kind):
        """Every object of a kind, by name."""
        groups = {"deployments": "apps", "poddisruptionbudgets": "policy"}
        groups |= dict.fromkeys(["networkpolicies", "ingresses"], "networking.k8s.io")
        prefix = f"/apis/{groups[kind]}/v1" if kind in groups else "/api/v1"
        items = self.api.get(f"{prefix}/namespaces/{namespace}/{kind}").raise_for_status().json()["items"]
        return {item["metadata"]["name"]: item for item in items}

    def only(self, namespace, kind):
        [item] = self.all(namespace, kind).values()
        return item
