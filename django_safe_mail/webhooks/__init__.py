"""Providers' reports on mail. Include this module in a URLconf for the endpoints that are ours."""

from django.urls import path

from .. import unsubscribe
from .anymail import listen_to_anymail
from .gateway import gateway_webhook

__all__ = ["app_name", "gateway_webhook", "listen_to_anymail", "urlpatterns"]

app_name = "django_safe_mail"
urlpatterns = [
    path("gateway/<str:transport>/", gateway_webhook, name="gateway-webhook"),
    *unsubscribe.urlpatterns,
]
