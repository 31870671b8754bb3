"""The block list's pages."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from ..blocklist import block_address
from ..conf import get_conf
from ..lifecycle import blocks
from ..models import BlockCause, BlockedAddress
from ..storage import clock
from ..text import one_line
from .page import BaseAdmin

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[BlockedAddress]
else:
    _ModelForm = forms.ModelForm

Entries = QuerySet[BlockedAddress]


def _purposes() -> list[tuple[str, Any]]:
    return [("", _("All mail")), *((name, name) for name in get_conf().purposes)]


def _for_the_log(entry: BlockedAddress) -> BlockedAddress:
    """The admin's own log is out of the reach of `erase_address`."""
    return BlockedAddress(pk=entry.pk, digest=entry.digest)


class BlockForm(_ModelForm):
    purpose = forms.ChoiceField(label=_("Purpose"), choices=_purposes, required=False)

    class Meta:
        model = BlockedAddress
        fields = ("address", "purpose", "reason", "until")
        help_texts = {"until": _("Leave it empty to block the address until someone removes it.")}

    def clean_address(self) -> str:
        try:
            return blocks.read_address(self.cleaned_data["address"])
        except ValueError:
            raise forms.ValidationError(_("Enter one email address.")) from None

    def clean_until(self) -> Any:
        until = self.cleaned_data["until"]
        if until and not (until.year < 9000 and until.timestamp() > clock.seconds()):
            raise forms.ValidationError(_("Enter a time in the future, or none."))
        return until

    def clean(self) -> None:
        """Replacing an entry with a shorter one would unblock without the permission for it."""
        address, purpose = (self.cleaned_data.get(name, "") for name in ("address", "purpose"))
        same = blocks.entries().filter(digest=blocks.digest(address), purpose=purpose)
        if any(map(blocks.is_in_force, same.filter(cause=BlockCause.MANUAL))):
            raise forms.ValidationError(_("It is blocked already. Delete that entry to change it."))


class BlockedAddressAdmin(BaseAdmin):
    form = BlockForm
    list_display = ("blocked", "stops", "cause", "reason", "created_at", "until")
    list_filter = ("cause",)
    ordering = ("-pk",)
    search_fields = ("address",)
    search_help_text = _("An address or a part of one. Only a whole address finds an erased one.")

    @admin.display(description=_("address"), ordering="address")
    def blocked(self, entry: BlockedAddress) -> str:
        return entry.address or _("(not kept, %(digest)s)") % {"digest": entry.digest[:12]}

    @admin.display(description=_("stops"))
    def stops(self, entry: BlockedAddress) -> Any:
        if not blocks.is_in_force(entry):
            return _("Nothing any more")
        if entry.cause == BlockCause.ERASURE:
            return _("Mail that was waiting at the time")
        if entry.purpose or entry.cause == BlockCause.MANUAL:
            return entry.purpose or _("All mail")
        opted_in = [name for name, p in get_conf().purposes.items() if p.use_automatic_blocks]
        return ", ".join([str(_("Marketing mail")), *opted_in])

    def get_queryset(self, request: HttpRequest) -> Entries:
        return blocks.entries().order_by(*self.ordering)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*self.list_display, "actor") if obj else BlockForm.Meta.fields

    def get_search_results(
        self, request: HttpRequest, queryset: Entries, search_term: str
    ) -> tuple[Entries, bool]:
        wanted = Q(address__icontains=one_line(search_term))
        with suppress(ValueError):
            wanted |= Q(digest=blocks.digest(blocks.read_address(search_term)))
        return queryset.filter(wanted), False

    def save_model(self, request: HttpRequest, obj: BlockedAddress, *args: Any) -> None:
        block_address(
            obj.address,
            purposes=[obj.purpose] if obj.purpose else None,
            reason=obj.reason,
            until=obj.until,
            by=request.user,
        )
        obj.digest = blocks.digest(obj.address)
        obj.pk = blocks.entries().get(digest=obj.digest, purpose=obj.purpose, cause=obj.cause).pk

    def log_addition(self, request: HttpRequest, obj: BlockedAddress, message: Any) -> Any:
        return super().log_addition(request, _for_the_log(obj), message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        entries: Any = [_for_the_log(entry) for entry in queryset]
        return super().log_deletions(request, entries)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
