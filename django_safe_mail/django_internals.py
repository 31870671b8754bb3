"""The private Django names that we rely on. Each has a test that fails if Django moves it."""

import sys
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

BACKEND_KEYWORDS = ("alias", "_ignore_unknown_kwargs")
"""What Django 6.1 itself passes to an email backend's constructor."""


def under_test() -> bool:
    """Whether Django's test environment is set up, by its own runner or by pytest-django."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def is_test_case_block(atomic: object) -> bool:
    """Whether this is the transaction in which `TestCase` wraps a test."""
    return getattr(atomic, "_from_testcase", False)


def connection_pools(connection: BaseDatabaseWrapper) -> dict[str, Any]:
    """The process's psycopg pools, by alias. Empty for other databases."""
    return getattr(connection, "_connection_pools", {})
