"""Builders that worker processes can import."""

from pathlib import Path

from django.core.mail import EmailMessage

from . import PAT, wait_for


def report(subject="Report"):
    message = EmailMessage(subject, "Attached.", to=[PAT])
    message.attach("orders.csv", "id,total\n1,42\n", "text/csv")
    return message


def slow_report(folder):
    Path(folder, "building").touch()
    wait_for(Path(folder, "go on").exists)
    return report()
