"""A Postfix of a test's own: on loopback, with no way to relay, and with two mailboxes."""

import os
import pwd
import shutil
from contextlib import ExitStack

import pytest

from tests.support import PAT

from .programs import find_program, free_port, open_folder, run

USERNAME, PASSWORD = "shop@example.com", "correct horse"

_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file_prefixes = {folder}
maillog_file = {folder}/log
myhostname = mail.example.com
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
mydestination =
alias_maps =
default_transport = error:This server delivers only to its own mailbox.

virtual_mailbox_domains = example.com
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{ {mailbox}=inbox/, archive@example.com=archive/ }},
    regexp:{{ {{ /^[0-9]+@example.com$$/ inbox/ }} }}
virtual_uid_maps = static:{owner.pw_uid}
virtual_gid_maps = static:{owner.pw_gid}

smtpd_tls_security_level = encrypt
smtpd_tls_chain_files = {folder}/server.pem
smtpd_sasl_auth_enable = yes
cyrus_sasl_config_path = {folder}/config/sasl
smtpd_relay_restrictions = reject_unauth_destination
smtpd_recipient_restrictions = permit_sasl_authenticated, reject
smtpd_data_restrictions = reject_unauth_pipelining
smtpd_forbid_unauth_pipelining = yes
"""
# With no smtp client among these, nothing can leave the machine.
_MASTER = """
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
error unix - - n - - error
proxymap unix - - n - - proxymap
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
"""
_SASL = """
pwcheck_method: auxprop
auxprop_plugin: sasldb
mech_list: PLAIN LOGIN
sasldb_path: {folder}/sasldb
"""


class Postfix(ExitStack):
    def __init__(self, certificate, **settings):
        """`settings` go into main.cf."""
        super().__init__()
        self.settings = settings
        self.port = free_port()
        self._certificate = certificate

    def __enter__(self):
        postfix = find_program("postfix", "/usr/sbin")
        if os.geteuid() != 0:
            pytest.fail("Only root can start Postfix.")
        self.folder = self.enter_context(open_folder())
        self._configure()
        self._add_user()
        self.callback(lambda: print(self.log))  # pytest shows it if the test fails
        run(postfix, "-c", self.folder / "config", "start")
        self.callback(run, postfix, "-c", self.folder / "config", "stop")
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def delivered(self):
        return [path.read_bytes() for path in self.folder.glob("mail/inbox/new/*")]

    def transport(self, password=PASSWORD):
        options = {"host": "127.0.0.1", "port": self.port, "use_tls": True}
        return {"OPTIONS": options | {"username": USERNAME, "password": password}}

    def change(self, setting):
        config = self.folder / "config"
        run(find_program("postconf", "/usr/sbin"), "-c", config, "-e", setting)
        os.utime(config / "main.cf", (0, 0))
        run(find_program("postfix", "/usr/sbin"), "-c", config, "reload")

    def _configure(self):
        folder, owner = self.folder, pwd.getpwnam("nobody")
        for name in ("config/sasl", "queue", "mail"):
            (folder / name).mkdir(parents=True)
        os.chown(folder / "mail", owner.pw_uid, owner.pw_gid)
        (folder / "log").touch()
        self._certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        for name, text in {
            "main.cf": _MAIN + "".join(f"{n} = {v}\n" for n, v in self.settings.items()),
            "master.cf": _MASTER,
            "sasl/smtpd.conf": _SASL,
        }.items():
            path = folder / "config" / name
            path.write_text(text.format(folder=folder, port=self.port, owner=owner, mailbox=PAT))
            os.utime(path, (0, 0))  # Postfix waits for a file that has only just been written

    def _add_user(self):
        name, realm = USERNAME.split("@")
        sasldb = self.folder / "sasldb"
        saslpasswd = find_program("saslpasswd2", "/usr/sbin")
        run(saslpasswd, "-c", "-p", "-f", sasldb, "-u", realm, name, input=PASSWORD)
        shutil.chown(sasldb, "postfix")
