import logging
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.db import IntegrityError, OperationalError, connection, transaction
from django.utils.log import AdminEmailHandler

from django_safe_mail.models import EmailAttempt
from tests.support import MODERN, PAT, allows_deprecated

pytestmark = allows_deprecated

logger = logging.getLogger("django.request")


@pytest.fixture(autouse=True)
def _admins(override):
    override(ADMINS=[PAT] if MODERN else [("Pat", PAT)])


def test_a_report_outlives_a_rollback(smtp):
    with transaction.atomic():
        logger.error("Boom")
        transaction.set_rollback(True)
    assert ["Boom" in arrival.subject for arrival in smtp.inbox] == [True]
    assert not EmailAttempt.objects.exists()


def test_a_report_leaves_from_a_broken_transaction(smtp):
    with transaction.atomic():
        with suppress(IntegrityError):
            Group.objects.bulk_create([Group(name="a"), Group(name="a")])
        logger.error("Boom")
        transaction.set_rollback(True)
    assert len(smtp.inbox) == 1


def test_a_report_needs_no_database(smtp):
    def down(*args):
        raise OperationalError

    with connection.execute_wrapper(down):
        logger.error("Boom")
    assert len(smtp.inbox) == 1


def test_a_report_that_fails_is_tried_once_and_cannot_loop(smtp, request):
    handler = AdminEmailHandler()
    logging.getLogger("django_safe_mail").addHandler(handler)
    request.addfinalizer(lambda: logging.getLogger("django_safe_mail").removeHandler(handler))
    smtp.server.will(*["accept_then_close"] * 5)
    logger.error("Boom")
    assert len(smtp.inbox) == 1


def test_a_report_never_raises(smtp, configure, caplog):
    configure(TRANSPORTS={"default": {"BACKEND": "no.such.Backend", "LIVE_IN_TESTS": True}})
    logger.error("Boom")
    assert "Sending an error report failed" in caplog.text
