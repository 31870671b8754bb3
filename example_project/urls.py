from django.contrib import admin
from django.urls import include, path

from .bookings import views

urlpatterns = [
    path("", views.BookingView.as_view(), name="book"),
    path("report/", views.request_report, name="report"),
    path("accounts/password_reset/", views.PasswordResetView.as_view(), name="password_reset"),
    path("accounts/", include("django.contrib.auth.urls")),
    path("admin/", admin.site.urls),
]
