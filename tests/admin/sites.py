"""A project's own admin sites: one with the email pages, and one without."""

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.urls import path

from django_safe_mail.admin import EmailAttemptAdmin, RelatedMailMixin
from django_safe_mail.models import EmailAttempt


class GroupAdmin(RelatedMailMixin, admin.ModelAdmin):
    exclude = ["permissions"]


class UserAdmin(RelatedMailMixin, admin.ModelAdmin):
    fieldsets = [("Name", {"fields": ["username"]})]


desk, plain = admin.AdminSite("desk"), admin.AdminSite("plain")
desk.register(EmailAttempt, EmailAttemptAdmin)
desk.register(Group, GroupAdmin)
desk.register(User, UserAdmin)
plain.register(Group, GroupAdmin)

urlpatterns = [
    path("admin/", admin.site.urls),
    path("desk/", desk.urls),
    path("plain/", plain.urls),
]
