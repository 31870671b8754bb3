"""If one of these fails, Django has moved a private name that `django_internals` relies on."""

import inspect

import django
import pytest
from django.core.mail.backends.base import BaseEmailBackend
from django.db import connection, transaction

from django_safe_mail import django_internals


def test_the_test_environment_is_recognised():
    assert django_internals.under_test()


def test_a_test_cases_transaction_is_told_from_any_other(db):
    with transaction.atomic():
        *_, of_the_test, own = map(django_internals.is_test_case_block, connection.atomic_blocks)
    assert (of_the_test, own) == (True, False)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="only PostgreSQL has pools")
def test_connection_pools_are_found(db):
    pooled = connection.copy("pooled")
    pooled.settings_dict["OPTIONS"]["pool"] = True
    try:
        assert pooled.pool is django_internals.connection_pools(pooled)["pooled"]
    finally:
        pooled.close_pool()


@pytest.mark.skipif(django.VERSION < (6, 1), reason="they come with Django 6.1")
def test_the_keywords_that_django_gives_a_backend():
    source = inspect.getsource(BaseEmailBackend.__init__)
    assert all(name in source for name in django_internals.BACKEND_KEYWORDS)
