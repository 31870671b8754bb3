"""A fast cron. Each argument is a management command and its pause, as in `send_mail=0.1`."""

import sys
import time

import django
from django.core.management import call_command


def main() -> None:
    django.setup()
    pauses = {name: float(pause) for name, pause in (job.split("=") for job in sys.argv[1:])}
    due = dict.fromkeys(pauses, 0.0)
    while True:
        name = min(due, key=due.__getitem__)
        time.sleep(max(0, due[name] - time.monotonic()))
        call_command(name)
        due[name] = time.monotonic() + pauses[name]


if __name__ == "__main__":
    main()
