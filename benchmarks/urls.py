from django.apps import apps
from django.contrib import admin
from django.urls import URLResolver, include, path

urlpatterns: list[URLResolver] = []
if apps.is_installed("django_safe_mail"):
    urlpatterns += [path("admin/", admin.site.urls), path("", include("django_safe_mail.webhooks"))]
