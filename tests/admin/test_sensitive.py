import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.tokens import default_token_generator

from django_safe_mail.models import EmailAttempt

from .support import delete, listed, rich_message, select, url, words

SECRET = "code-4711"


@pytest.fixture(params=["from the start", "afterwards"])
def make_secret(request, make, configure):
    def make_mail(state):
        message = rich_message(SECRET, subject=f"Use {SECRET}")
        message.attach(f"{SECRET}.txt", SECRET, "text/plain")
        configure(PURPOSES={"login": {"sensitive": request.param == "from the start"}})
        mail = make(state, message=message, purpose="login")
        configure(PURPOSES={"login": {"sensitive": True}})
        return mail

    return make_mail


def test_no_page_shows_the_subject_or_the_body(make_secret, admin_client):
    open_mail, settled = make_secret("uncertain"), make_secret("sent")
    for response in [
        admin_client.get(url("changelist")),
        admin_client.get(url("change", open_mail.pk)),
        admin_client.get(url("decide", "resend"), {"mails": open_mail.pk}),
        admin_client.get(url("delete", settled.pk)),
        select(admin_client, "resend", open_mail, settled),
        select(admin_client, "delete_selected", settled),
    ]:
        assert "(subject hidden)" in words(response)
        assert SECRET not in response.text
        assert "Read the content" not in response.text
    delete(admin_client, settled)
    assert SECRET not in LogEntry.objects.get().object_repr


def test_not_even_a_superuser_gets_the_content(make_secret, admin_client):
    mail = make_secret("uncertain")
    for address in (url("content", mail.pk), url("eml", mail.pk), url("attachment", mail.pk, 0)):
        assert admin_client.get(address).status_code == 403


def test_the_subject_cannot_be_guessed_by_searching(make_secret, admin_client):
    make_secret("uncertain")
    assert listed(admin_client, q=SECRET) == []
    assert admin_client.get(url("changelist"), {"subject__contains": SECRET}).status_code == 400


def test_a_reset_link_that_was_stored_as_ordinary_mail_cannot_be_read(
    make, admin_client, admin_user
):
    mail = make(
        message=rich_message(f"/reset/MQ/{default_token_generator.make_token(admin_user)}/")
    )
    EmailAttempt.objects.update(sensitive=False)
    for address in (url("content", mail.pk), url("eml", mail.pk), url("attachment", mail.pk, 0)):
        assert admin_client.get(address).status_code == 403
