"""A broker with a SASL_SSL listener and ACLs. Its plain listener is the administrator's."""

import json
import shlex
import subprocess
from contextlib import contextmanager

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from berth.local.broker import LocalKafka, tool_command
from streams.kafka.access import ROLES
from streams.kafka.connection import Connection
from tests.operations.running import berth

_TOOLS = {"kafka-topics.sh": "TopicCommand", "kafka-acls.sh": "AclCommand"}
_OPERATIONS = {operation.name.replace("_", ""): operation for operation in AclOperation}


def password_of(role):
    return f"made-up-{role}-password"


class SecureKafka:
    def __init__(self, kafka, folder):
        self.bootstrap, self.folder = kafka.address("SECURE"), folder
        self.administrator = Connection(kafka.bootstrap)

    def settings(self, role):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.folder / "certificate.pem"),
            "sasl.mechanism": "PLAIN",
            "sasl.username": f"berth-{role}",
            "sasl.password": password_of(role),
        }

    def options(self, role, **changed):
        """For the command line, with the settings in a file."""
        file = self.folder / f"{role}.properties"
        settings = self.settings(role) | {n.replace("_", "."): v for n, v in changed.items()}
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return [f"--bootstrap={self.bootstrap}", f"--kafka-config={file}"]

    def as_administrator(self, *arguments):
        result = berth(*arguments, f"--bootstrap={self.administrator.bootstrap}")
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_with_kafkas_tools(self, lines):
        for line in lines:
            tool, *arguments = (word for word in shlex.split(line) if word != "$@")
            command = tool_command(f"org.apache.kafka.tools.{_TOOLS[tool]}", *arguments)
            subprocess.run(command, check=True, capture_output=True)

    def grant(self, plan, but=""):
        """Quicker than the tools, which start a JVM for each line."""
        bindings = [
            AclBinding(
                ResourceType[acl["resource"].upper().replace("-", "_")],
                acl["name"],
                ResourcePatternType.PREFIXED if acl["prefixed"] else ResourcePatternType.LITERAL,
                acl["principal"],
                "*",
                _OPERATIONS[operation.upper()],
                AclPermissionType.ALLOW,
            )
            for acl in json.loads(plan)["acls"]
            for operation in acl["operations"]
            if acl["role"] != but
        ]
        for future in self.administrator.admin.create_acls(bindings).values():
            future.result()


@contextmanager
def secure_kafka(folder, others=()):
    """Each role has a user, and so has each of `others`."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    command = ["openssl", *request.split(), *names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())
    users = " ".join(f'user_berth-{role}="{password_of(role)}"' for role in (*ROLES, *others))
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        ),
    }
    with LocalKafka(settings=settings, listeners={"SECURE": "SASL_SSL"}) as kafka:
        yield SecureKafka(kafka, folder)
