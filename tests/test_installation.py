"""A new user's first steps: install it, start a project, and follow the quick start."""

import os
import subprocess
import sys

import pytest

from django_safe_mail.testing import FlakySmtpServer

from .support import PAT
from .support.docs import samples
from .support.project import ROOT

pytestmark = pytest.mark.servers

SEND_AND_LOOK = f"""
from importlib.resources import files
from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.test import Client
send_mail("Hello", "Hi.", "shop@example.com", ["{PAT}"])
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.create_superuser("admin"))
assert "Hello" in client.get("/admin/django_safe_mail/emailattempt/").text
for name in ["py.typed", "static/django_safe_mail/admin.css"]:
    assert files("django_safe_mail").joinpath(name).is_file()
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_quick_start_works_outside_the_checkout(tmp_path, source):
    def run(*arguments):
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("DJANGO", "PYTHON"))
        }
        command = [tmp_path / "venv/bin/python", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    subprocess.check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    if source == "wheel":
        run("-m", "pip", "wheel", "--no-deps", ROOT)
        run("-m", "pip", "install", *tmp_path.glob("*.whl"), "Django~=5.2.0")
    else:
        run("-m", "pip", "install", f"git+{ROOT.as_uri()}")
    run("-m", "django", "startproject", "shop", ".")

    with FlakySmtpServer() as server:
        settings = tmp_path / "shop/settings.py"
        (set_up,) = samples("docs/index.md")
        assert set_up == samples("README.md")[0]
        if "MAILERS" in settings.read_text():
            smtp = {"OPTIONS": {"host": "127.0.0.1", "port": server.port}}
            had = f"MAILERS['default'] = {smtp}\n"
        else:
            had = f'EMAIL_HOST, EMAIL_PORT = "127.0.0.1", {server.port}\n'
        settings.write_text(settings.read_text() + had + set_up)
        run("-W", "error", "manage.py", "migrate")
        run("-W", "error", "manage.py", "shell", "-c", SEND_AND_LOOK)
        run("-W", "error", "manage.py", "reconcile_emails")
    assert server.copies(PAT) == 1
