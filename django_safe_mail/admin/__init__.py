from django.contrib import admin

from ..models import EmailAttempt
from .model_admin import EmailAttemptAdmin
from .related import RelatedMailMixin

__all__ = ["EmailAttemptAdmin", "RelatedMailMixin"]

admin.site.register(EmailAttempt, EmailAttemptAdmin)
