from typing import Any

from django.contrib import messages
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_required, permission_required
from django.http import HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from django.views.generic import FormView

from django_safe_mail import mail_options

from . import mail
from .forms import BookingForm, PaymentDeclined


class BookingView(FormView):  # type: ignore[type-arg]
    form_class = BookingForm
    template_name = "bookings/book.html"

    def form_valid(self, form: BookingForm) -> HttpResponse:
        try:
            booking = form.save()
        except PaymentDeclined:
            form.add_error(None, "Your card was declined. Nothing was booked, and no mail will go.")
            return self.form_invalid(form)
        messages.success(self.request, f"Booked for {booking}. Your confirmation is on its way.")
        return redirect("book")


@login_required(redirect_field_name=None)  # signing in cannot repeat a POST
@permission_required("bookings.view_booking", raise_exception=True)
@require_POST
def request_report(request: Any) -> HttpResponse:
    if request.user.email:
        mail.order_report(request.user.email)
        messages.success(request, "The report is being built.")
    else:
        messages.error(request, "Your account has no email address.")
    return redirect("book")


class PasswordResetView(auth_views.PasswordResetView):
    def form_valid(self, form: Any) -> HttpResponse:
        with mail_options(purpose="password-reset"):
            return super().form_valid(form)
