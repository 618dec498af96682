"""An sshd on two ports, which lets in the keys id_ed25519 and id_rsa but not id_stranger."""

from __future__ import annotations

import os
import pwd
import shutil
from pathlib import Path
from typing import Any

from sandbox.addresses import HOST
from sandbox.secured.children import TOOLS, Children, free_port

KEYS = {
    "host_ed25519": ["-t", "ed25519"],
    "host_rsa": ["-t", "rsa", "-b", "2048"],
    "host_ecdsa": ["-t", "ecdsa"],
    "id_ed25519": ["-t", "ed25519"],
    # The format in which EC2 hands out keys.
    "id_rsa": ["-t", "rsa", "-b", "2048", "-m", "PEM"],
    "id_stranger": ["-t", "ed25519"],
}
HOST_KEYS = [name for name in KEYS if name.startswith("host_")]


def start(children: Children) -> dict[str, Any]:
    folder, ports = children.folder, [free_port(), free_port()]
    for name, options in KEYS.items():
        children.run(TOOLS / "bin/ssh-keygen", "-q", *options, "-N", "", "-C", "", "-f", name)
    public = {name: (folder / f"{name}.pub").read_text().strip() for name in KEYS}
    (folder / "authorized_keys").write_text(f"{public['id_ed25519']}\n{public['id_rsa']}\n")
    for name, key in [
        ("known_hosts", "host_ed25519"),
        ("known_hosts_hashed", "host_ed25519"),
        ("known_hosts_rsa", "host_rsa"),
        ("known_hosts_ecdsa", "host_ecdsa"),
        ("known_hosts_changed", "id_stranger"),
    ]:
        (folder / name).write_text("".join(f"[{HOST}]:{port} {public[key]}\n" for port in ports))
    children.run(TOOLS / "bin/ssh-keygen", "-H", "-f", "known_hosts_hashed")

    user, tools, identity = pwd.getpwuid(os.getuid()), TOOLS, dict[str, Any]()
    if user.pw_uid == 0:
        # As root, sshd wants an account and a folder of its own on the machine.
        user, tools = pwd.getpwnam("daemon"), _readable_copy(folder / "openssh")
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        folder.chmod(0o711)
        for name in HOST_KEYS:
            os.chown(folder / name, user.pw_uid, user.pw_gid)
    settings = [
        *(f"ListenAddress {HOST}:{port}" for port in ports),
        *(f"HostKey {folder}/{name}" for name in HOST_KEYS),
        f"AuthorizedKeysFile {folder}/authorized_keys",
        f"SshdSessionPath {tools}/libexec/sshd-session",
        f"SshdAuthPath {tools}/libexec/sshd-auth",
        "AuthenticationMethods publickey",
        f"PermitOpen {HOST}:* localhost:*",
        "MaxSessions 0",
        "MaxStartups 100",
        "PerSourcePenalties no",
        "PidFile none",
        "StrictModes no",
    ]
    (folder / "sshd_config").write_text("\n".join(settings) + "\n")
    command = [tools / "bin/sshd", "-D", "-e", "-f", folder / "sshd_config"]
    children.wait_for("sshd", children.start("sshd", *map(str, command), **identity), ports[0])
    return {"ports": ports, "user": user.pw_name}


def _readable_copy(target: Path) -> Path:
    """The cache may lie in a home that other users cannot enter."""
    for pattern in ("bin/sshd", "libexec/sshd-*", "lib/*.so.*"):
        for file in TOOLS.glob(pattern):
            copy = target / file.relative_to(TOOLS)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy, follow_symlinks=False)
    return target
