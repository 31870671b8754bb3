"""Include this module in a URLconf for unsubscribe links and the gateway's webhook."""

from .webhooks import app_name, urlpatterns

__all__ = ["app_name", "urlpatterns"]
