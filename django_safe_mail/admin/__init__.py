from django.contrib import admin

from ..models import BlockedAddress, EmailAttempt
from .blocks import BlockedAddressAdmin
from .model_admin import EmailAttemptAdmin
from .related import RelatedMailMixin

__all__ = ["BlockedAddressAdmin", "EmailAttemptAdmin", "RelatedMailMixin"]

admin.site.register(EmailAttempt, EmailAttemptAdmin)
admin.site.register(BlockedAddress, BlockedAddressAdmin)
