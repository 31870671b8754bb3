from django.contrib import admin

from django_safe_mail.admin import RelatedMailMixin

from .models import Booking


@admin.register(Booking)
class BookingAdmin(RelatedMailMixin, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["night", "email"]
