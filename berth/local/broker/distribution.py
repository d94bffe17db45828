"""Finds Java and Kafka's jars. Maven fetches the jars once, unless KAFKA_HOME names a copy."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

KAFKA_VERSION = "4.3.1"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.kafka", "kafka-tools", KAFKA_VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
)
# The optimising compiler and a parallel collector would take cores from Berth, for little gain.
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)


class BrokerError(RuntimeError):
    """The local broker cannot be installed, started or stopped. The message says what to do."""


def data_folder() -> Path:
    """Where Berth keeps this user's lasting data."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "berth"


def jar_folder() -> Path:
    if home := os.environ.get("KAFKA_HOME"):
        libs = Path(home).absolute() / "libs"
        if not any(libs.glob("kafka-clients-*.jar")):
            raise BrokerError(f"KAFKA_HOME is {home}, but {libs} holds no Kafka jars")
        return libs
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "berth"
    libs = cache / f"kafka-{KAFKA_VERSION}"
    if not libs.is_dir():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "kafka.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not libs.is_dir():
                    _fetch(libs)
        except OSError as error:
            raise BrokerError(f"cannot install Kafka in {cache}: {error.strerror}") from None
    return libs


def kafka_version() -> str:
    return min(jar_folder().glob("kafka-clients-*.jar")).stem.removeprefix("kafka-clients-")


def tool_command(main_class: str, *args: str, java_options: Sequence[str] = ()) -> list[str]:
    """The command that runs a class of Kafka's, such as org.apache.kafka.tools.ConsoleProducer."""
    java = _program("java", "JAVA_HOME")
    return [java, *_JAVA_OPTIONS, *java_options, "-cp", f"{jar_folder()}/*", main_class, *args]


def _program(name: str, home_variable: str) -> str:
    homes = (os.environ.get(home_variable), Path(sys.prefix) / "java")  # `make` may fill the last
    folders = [*(f"{home}/bin" for home in homes if home), *os.get_exec_path()]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise BrokerError(
        f"`{name}` is missing: install Java 17 or later and Maven"
        " (Debian: apt-get install default-jre-headless maven), or give --bootstrap"
    )


def _fetch(libs: Path) -> None:
    maven = _program("mvn", "MAVEN_HOME")
    java_home = Path(_program("java", "JAVA_HOME")).parent
    print(f"Fetching Apache Kafka {KAFKA_VERSION} with Maven, once...", file=sys.stderr)
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, artifact, version in _ARTIFACTS
    )
    with tempfile.TemporaryDirectory(dir=libs.parent) as scratch:
        Path(scratch, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>berth</groupId>"
            "<artifactId>broker</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        result = subprocess.run(
            [maven, "--batch-mode", "--quiet", _COPY_JARS, "-DoutputDirectory=libs"],
            cwd=scratch,
            env={**os.environ, "PATH": os.pathsep.join([str(java_home), *os.get_exec_path()])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode:
            cause = result.stdout.strip().partition("\n")[0]
            raise BrokerError(f"Maven could not fetch Kafka (KAFKA_HOME would skip it): {cause}")
        # The rename is atomic, so an interrupted fetch never looks like a whole one.
        Path(scratch, "libs").rename(libs)
