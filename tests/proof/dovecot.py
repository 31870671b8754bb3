"""A Dovecot of a test's own, on loopback, that serves the archive of a test's Postfix."""

import pwd
import socket
import subprocess
from contextlib import ExitStack

from tests.support import wait_for

from .programs import find_program, free_port, open_folder

PASSWORD, TOKEN = "battery staple", "fresh-token"
NON_ASCII_LOGIN = {"USERNAME": "joerg", "PASSWORD": "Grüße"}

# The first passdb takes any XOAUTH2 token for a password, so no OAuth2 server is needed.
_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{postfix}/server.pem
ssl_key = <{postfix}/server.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = maildir:{postfix}/mail/archive
namespace inbox {{
  inbox = yes
  mailbox Gesendet {{
    auto = create
    special_use = \\Sent
  }}
}}
passdb {{
  driver = static
  mechanisms = xoauth2
  args = password={token}
}}
passdb {{
  driver = passwd-file
  mechanisms = plain
  args = {folder}/users
}}
userdb {{
  driver = static
  args = uid={owner.pw_uid} gid={owner.pw_gid} home={postfix}/mail
}}
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service auth {{
  inet_listener {{
    port = {auth_port}
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {starttls_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


class Dovecot(ExitStack):
    def __init__(self, postfix):
        super().__init__()
        self._postfix, self.port, self.starttls_port = postfix, free_port(), free_port()
        self.auth_port = free_port()
        """Where Postfix can have logins checked."""

    def __enter__(self):
        self._folder = folder = self.enter_context(open_folder())
        ports = {
            "port": self.port,
            "starttls_port": self.starttls_port,
            "auth_port": self.auth_port,
        }
        places = {"folder": folder, "postfix": self._postfix.folder}
        config = _CONFIG.format(**ports, **places, owner=pwd.getpwnam("nobody"), token=TOKEN)
        (folder / "config").write_text(config)
        users = [("archive", PASSWORD), NON_ASCII_LOGIN.values()]
        lines = (f"{name}:{{PLAIN}}{password}\n" for name, password in users)
        (folder / "users").write_text("".join(lines), encoding="utf-8")
        (folder / "log").touch()
        self.callback(lambda: print(self.log))  # pytest shows it if the test fails
        program = find_program("dovecot", "/usr/sbin")
        process = self.enter_context(subprocess.Popen([program, "-F", "-c", folder / "config"]))
        self.callback(process.terminate)
        wait_for(lambda: process.poll() is not None or self._listens())
        return self

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def settings(self):
        login = {"USERNAME": "archive", "PASSWORD": PASSWORD}
        return {"HOST": "127.0.0.1", "PORT": self.port, "FOLDER": "INBOX"} | login

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
