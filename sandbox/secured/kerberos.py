"""A KDC. It leaves krb5.conf, hive.keytab, alice.keytab and bob's ticket cache, bob.cache."""

from __future__ import annotations

import secrets

from sandbox.addresses import HOST
from sandbox.secured.children import TOOLS, Children, free_port

REALM = "SANDBOX.TEST"
SERVICE = f"hive/localhost@{REALM}"


def start(children: Children) -> None:
    folder, port = children.folder, free_port()
    (folder / "krb5.conf").write_text(
        f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\n"
        "dns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\n"
        f"udp_preference_limit = 1\n[realms]\n{REALM} = {{\nkdc = {HOST}:{port}\n}}\n"
    )
    (folder / "kdc.conf").write_text(
        f"[kdcdefaults]\nkdc_listen = {HOST}:{port}\nkdc_tcp_listen = {HOST}:{port}\n"
        f"[realms]\n{REALM} = {{\ndatabase_name = {folder}/principals\n"
        f"key_stash_file = {folder}/stash\n}}\n[logging]\nkdc = STDERR\n"
    )
    children.run(TOOLS / "sbin/kdb5_util", "create", "-s", "-P", secrets.token_hex())
    for principal in ("hive/localhost", "other/localhost", "alice", "bob"):
        keytab = f"{principal.split('/')[0]}.keytab"
        for query in (f"addprinc -randkey {principal}", f"ktadd -k {keytab} {principal}"):
            children.run(TOOLS / "sbin/kadmin.local", "-q", query)
    children.wait_for("kdc", children.start("kdc", TOOLS / "sbin/krb5kdc", "-n"), port)
    children.run(TOOLS / "bin/kinit", "-k", "-t", "bob.keytab", "-c", "bob.cache", "bob")
