"""The settings under `gpuyard:slurm`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from gpuyard.stacks.config.fields import Text, Whole, matching
from gpuyard.stacks.config.section import Section, setting

_IN_THE_IMAGES = """root daemon bin sys sync games man lp mail news uucp proxy www-data backup list irc nobody ubuntu
    slurm sshd sssd munge messagebus polkitd"""
_PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-[\w@.-]+ +[A-Za-z0-9+/]+=*([ \t][^\x00-\x1f]*)?", re.ASCII)
_NOBODY = (65534, 65535)


def _not_a_system_account(name: str) -> str:
    if name in _IN_THE_IMAGES.split() or name.startswith("systemd-"):
        raise ValueError("Slurm's images have an account of that name. Give another.")
    return name


def _not_nobody(uid: int) -> int:
    if uid in _NOBODY:
        raise ValueError("Linux keeps that uid for nobody. Give another.")
    return uid


def _public_keys(text: str) -> str:
    keys = [line.strip() for line in text.splitlines() if line.strip()]
    if not keys or not all(map(_PUBLIC_KEY.fullmatch, keys)):
        raise ValueError(
            "Give the text of a public key, as in ~/.ssh/id_ed25519.pub, or several with one on each line."
        )
    return "\n".join(keys)


UserName = Annotated[
    Text,
    matching(r"[a-z][a-z0-9_-]{0,31}", "Start with a letter, and use up to 32 lower-case letters, digits, _ and -."),
    AfterValidator(_not_a_system_account),
]
ObjectName = Annotated[Text, matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "Give a Kubernetes object's name.")]
Word = Annotated[Text, matching(r"[\w.-]{1,253}", "Use letters, digits, dots, hyphens and underscores.")]


class SlurmUser(Section):
    uid: Annotated[Whole, AfterValidator(_not_nobody)] = setting(
        "harmless", "The user's number, which owns their files. It cannot change.", ge=1001, le=2**31 - 1
    )
    ssh_key: Annotated[Text, AfterValidator(_public_keys)] = setting(
        "harmless", "The user's public SSH key, or several with one on each line.", max_length=8192
    )


class AccountingConfig(Section):
    host: Word | None = setting("harmless", "Your MariaDB or MySQL server. Setting it turns accounting on.", None)
    port: Whole = setting("harmless", "The database server's port.", 3306, ge=1, le=65535)
    database: Word = setting("harmless", "The database for Slurm's records.", "slurm_acct_db")
    user: Word = setting("harmless", "The database user.", "slurm")
    password_secret: ObjectName | None = setting(
        "harmless", "A Secret in Slurm's namespace, with the database user's password under the key `password`.", None
    )


class SlurmConfig(Section):
    users: dict[UserName, SlurmUser] = {}
    sssd_secret: ObjectName | None = setting(
        "harmless", "In place of `slurm.users`: a Secret in Slurm's namespace, with the key `sssd.conf`.", None
    )
    shared_claim: ObjectName | None = setting(
        "harmless", "In place of `storage.shared`: a ReadWriteMany claim in Slurm's namespace, for /shared.", None
    )
    containers: bool | None = setting(
        "harmless",
        "Let jobs run in containers, through Pyxis. By default on, unless the workers already run another image.",
        None,
    )
    accounting: AccountingConfig = AccountingConfig()

    @property
    def has_people(self) -> bool:
        return bool(self.users or self.sssd_secret)
