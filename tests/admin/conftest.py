import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_safe_mail.testing.factories import EmailAttemptFactory

from .support import PERMISSIONS


@pytest.fixture
def make(outbox_in_memory):
    return lambda state="queued", **given: EmailAttemptFactory(state=state, **given)


@pytest.fixture
def staff(db):
    """Makes a logged-in colleague who has just these permissions."""

    def log_in(*permissions, name="colleague"):
        user = User.objects.create(username=name, is_staff=True)
        codenames = [PERMISSIONS.get(permission, permission) for permission in permissions]
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def reviewer(staff):
    return staff(*PERMISSIONS, name="reviewer")
