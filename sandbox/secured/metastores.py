"""The listeners of Listeners.java. It leaves their issuer in ca.pem, trust.jks and trust.p12."""

from __future__ import annotations

import json
import secrets
from pathlib import Path

from sandbox.addresses import METASTORE_PORT
from sandbox.dev import layout
from sandbox.dev.java_services import FRUGAL_JVM, hadoop_xml
from sandbox.secured import kerberos
from sandbox.secured.children import TOOLS, Children

LOGGING = """rootLogger.level=warn
rootLogger.appenderRef.console.ref=console
appender.console.type=Console
appender.console.name=console
appender.console.target=SYSTEM_ERR
"""


def start(children: Children) -> dict[str, int]:
    password = secrets.token_hex()
    _make_certificates(children, password)
    core_site = hadoop_xml({"hadoop.security.authentication": "kerberos"})
    (children.folder / "core-site.xml").write_text(core_site)
    (children.folder / "log4j2.properties").write_text(LOGGING)
    listeners = children.start(
        "listeners",
        layout.JAVA,
        *FRUGAL_JVM,
        "-Xmx512m",
        "-Djava.security.krb5.conf=krb5.conf",
        "-cp",
        f".:{layout.SPARK_JARS}/*",
        Path(__file__).with_name("Listeners.java"),
        str(METASTORE_PORT),
        kerberos.SERVICE,
        password,
    )
    for line in listeners.stdout or []:
        if line.startswith("{"):
            return dict(json.loads(line))
    raise children.failure("listeners")


def _make_certificates(children: Children, password: str) -> None:
    """The server's certificate names `localhost`, and not its address."""
    openssl = TOOLS / "bin/openssl"
    request = "req -x509 -newkey rsa:2048 -noenc -days 2"
    for arguments in (
        f"{request} -subj /CN=issuer -keyout ca.key -out ca.pem",
        f"{request} -subj /CN=stranger -keyout stranger.key -out stranger.pem",
        f"{request} -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem "
        "-CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        f"pkcs12 -export -in server.pem -inkey server.key -out server.p12 -passout pass:{password}",
        f"pkcs12 -export -in ca.pem -nokeys -out trust.p12 -passout pass:{password}",
    ):
        children.run(openssl, *arguments.split())
    store = f"-storetype JKS -keystore trust.jks -storepass {password}"
    keytool = layout.JAVA_HOME / "bin/keytool"
    children.run(keytool, *f"-importcert -noprompt -file ca.pem {store}".split())
