from django import template

from ..message import unsubscribe

register = template.Library()


@register.simple_tag
def unsubscribe_url(address: str, purpose: str) -> str:
    """`{% unsubscribe_url user.email "news" %}`"""
    return unsubscribe.unsubscribe_url(address, purpose)
