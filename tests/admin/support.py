import base64
import html
import re
from email.message import MIMEPart
from email.mime.image import MIMEImage

from django.core.mail import EmailMultiAlternatives, send_mass_mail
from django.urls import reverse

from django_safe_mail import mail_options
from django_safe_mail.admin.confirming import token
from django_safe_mail.lifecycle import evidence, handoffs, store
from django_safe_mail.lifecycle.history import History
from django_safe_mail.models import EmailAttempt
from django_safe_mail.transports.types import Evidence
from tests.support import MODERN, PAT, fresh

PERMISSIONS = {
    "view": "view_emailattempt",
    "decide": "decide_emailattempt",
    "read": "read_emailattempt",
    "delete": "delete_emailattempt",
    "pause": "pause_transport",
}
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAP8AAAAAACH5BAAAAAAALAAAAAABAAEAAAICRAEAOw==")


def url(view, *arguments):
    return reverse(f"admin:django_safe_mail_emailattempt_{view}", args=arguments)


def words(response):
    """The text of a page, from its title down, as a person would read it."""
    assert response.status_code == 200
    content = response.text.partition('id="content-start"')[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", content)).split())


def page_of(client, mail):
    return words(client.get(url("change", mail.pk)))


def listed(client, **query):
    return list(client.get(url("changelist"), query).context["cl"].result_list)


def buttons(client, mail):
    return re.findall(r"/decide/([\w-]+)/", client.get(url("change", mail.pk)).text)


def decide(client, name, *mails, **fields):
    """Confirm a decision, and return the report."""
    form = {"mails": tokens(*mails), **fields}
    return report(client.post(url("decide", name), form, follow=True))


def tokens(*mails):
    """What a confirmation would carry if it were opened now."""
    current = [EmailAttempt.objects.using(m.database).filter(pk=m.pk).first() or m for m in mails]
    return " ".join(token(mail, History([mail]).view(mail)) for mail in current)


def delete(client, mail):
    return confirm(client, client.get(url("delete", mail.pk)))


def confirm(client, confirmation, **fields):
    """Submit a confirmation's form as a browser would."""
    form = confirmation.text.partition('class="sm-form"')[2]
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    action = html.unescape(re.search(r'action="([^"]*)"', form)[1])
    given = {name: html.unescape(value) for name, value in hidden}
    return client.post(action, given | fields, follow=True)


def press(client, name, mail):
    """Follow a decision's button on a mail's page."""
    return client.get(button(client, name, mail))


def button(client, name, mail):
    page = client.get(url("change", mail.pk)).text
    return re.search(rf'href="({url("decide", name)}[^"]*)"', page)[1]


def report(response):
    messages = re.findall(r'<li class="(?:success|warning)">(.*?)</li>', response.text)
    return list(map(html.unescape, messages))


def select(client, action, *mails, query="", **fields):
    """Tick mails on the list and run an action on them."""
    form = {"action": action, "_selected_action": [mail.pk for mail in mails], **fields}
    return client.post(url("changelist") + query, form)


def mailing(count, key="mailing"):
    """Queue many mails under one key."""
    messages = [("News", "Hi.", None, [f"reader{n}@example.com"]) for n in range(count)]
    with mail_options(key=key) as block:
        send_mass_mail(messages)
    return block.queued


def end_try(mail, outcome):
    """Give a claimed mail this outcome."""
    store.revise(mail, lambda now: handoffs.report(now, now.claim_token, now.addresses(), outcome))
    return fresh(mail)


def hear(mail, *news, **named):
    """Tell the outbox what a provider's webhook said."""
    evidence.record_webhook(mail, Evidence(*news, **named))
    return fresh(mail)


def rich_message(markup='<p>Thank you</p><img src="cid:logo">', subject="Your invoice"):
    message = EmailMultiAlternatives(subject, "Plain words", to=[PAT])
    message.attach_alternative(markup, "text/html")
    message.attach("invoice.pdf", b"%PDF\x00\xff", "application/pdf")
    if MODERN:
        logo = MIMEPart()
        logo.set_content(PIXEL, "image", "gif", disposition="inline")
    else:
        logo = MIMEImage(PIXEL, "gif")
    logo["Content-ID"] = "<logo>"
    message.attach(logo)
    return message
