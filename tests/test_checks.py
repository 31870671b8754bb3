import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import console
from django.core.management import call_command

from django_safe_mail.conf import TransportConf, get_conf
from django_safe_mail.transports.factory import make_backend
from tests.support import allows_deprecated

OUTBOX = "django_safe_mail.backends.OutboxBackend"


def problems():
    found = checks.run_checks(tags=["django_safe_mail"])
    return [(problem.id.rpartition(".")[2], f"{problem.msg} {problem.hint}") for problem in found]


def transport(**entry):
    return {"TRANSPORTS": {"default": entry | {"LIVE_IN_TESTS": True}}}


@allows_deprecated
@pytest.mark.parametrize(
    ("safe_mail", "number", "text"),
    [
        ({"RETRY_DELAY": []}, "E001", "Did you mean 'RETRY_DELAYS'?"),
        (transport(CONECTIONS=2), "E001", "Did you mean 'CONNECTIONS'?"),
        ({"PURPOSES": {"a": {"zzz": 1}}}, "E001", "Known names: priority"),
        ([], "E002", "must be a dict"),
        ({"RETRY_DELAYS": 5}, "E002", "list of durations"),
        ({"MAX_SIZE": "25 MB"}, "E002", "whole number"),
        (transport(RATE="10 a second"), "E002", '"10/s"'),
        (transport(TIMEOUT=-1), "E002", "number of seconds"),
        (transport(BACKEND=object), "E002", "must be a string"),
        ({"PURPOSES": {"": {}}}, "E002", "1 to 64"),
        ({"PURPOSES": {"a": {"sensitive": "maybe"}}}, "E002", "True or False"),
        ({"PURPOSES": {"a": {"on_uncertain": "resend"}}}, "E002", "hold, dismiss"),
        ({"PURPOSES": {"a": {"still_valid": "no.such"}}}, "E002", "cannot be imported"),
        ({"PURPOSES": {"a": {"still_valid": 1}}}, "E002", "must be a function"),
        ({"PURPOSES": {"a": {"transport": "defaults"}}}, "E002", "Did you mean 'default'?"),
        (transport(BACKEND=OUTBOX), "E003", "is the outbox itself"),
        (transport(BACKEND="no.such.Backend"), "E004", "No module named"),
        ({"REDIRECT_TO": "a@example.com, b@example.com"}, "E002", "one email address"),
        ({"REDIRECT_TO": "*@example.com"}, "E002", "one email address"),
        ({"ALLOW_ONLY": [1]}, "E002", "must be a string"),
        ({"KEEP_HISTORY": None}, "E002", "100 years"),
        (transport(OPTIONS={"hots": "127.0.0.1"}), "E004", "Did you mean 'host'?"),
        (transport(OPTIONS={"use_tls": "perhaps"}), "E004", "'use_tls' must be True or False"),
        (transport(PROVIDER="postmarc"), "E004", "Did you mean 'postmark'?"),
        (transport(MAILER="smtp", BACKEND="x"), "E004", "either MAILER"),
        (transport(MAILER="smtp"), "E004", "mailer"),
        (
            transport(BACKEND="django_safe_mail.backends.GatewayBackend", OPTIONS={"url": "x"}),
            "E004",
            "must begin with https://",
        ),
    ],
)
def test_a_bad_setting_is_named(override, safe_mail, number, text):
    override(SAFE_MAIL=safe_mail)
    ((found, message),) = problems()
    assert found == number
    assert text.lower() in message.lower()


def test_bad_settings_also_stop_a_process_that_runs_no_checks(override):
    override(SAFE_MAIL={"MAX_SIZE": 0})
    with pytest.raises(ImproperlyConfigured, match="MAX_SIZE"):
        get_conf()


def test_strings_from_the_environment_work(override):
    entry = {"connections": " 4 ", "Rate": "10/S", "TIMEOUT": "1.5", "PROVIDER": ""}
    override(SAFE_MAIL={"TRANSPORTS": {"Default": entry}, "MAX_SIZE": "1000"})
    conf = get_conf().transports["default"]
    assert problems() == []
    assert (conf.connections, conf.rate, conf.timeout.total_seconds()) == (4, (10, 1), 1.5)


@pytest.mark.parametrize("cluster", [{}, {"orm": "nowhere"}])
def test_django_q2_needs_a_broker(override, cluster):
    override(Q_CLUSTER=cluster)
    assert [number for number, _ in problems()] == ["E006"]


def test_django_q2_must_be_installed(override, settings):
    override(SAFE_MAIL={"RUNNER": "django-q2"})
    override(INSTALLED_APPS=[app for app in settings.INSTALLED_APPS if app != "django_q"])
    assert [number for number, _ in problems()] == ["E005"]


@pytest.mark.django_db(databases=["default", "other"])
def test_no_migration_is_missing_and_the_models_raise_no_warning(capsys):
    call_command("makemigrations", "django_safe_mail", check=True, dry_run=True)
    call_command("check", "django_safe_mail", databases=["default"], fail_level="WARNING")
    assert "No changes detected" in capsys.readouterr().out


def test_smtp_options_work_as_people_type_them():
    typed = {"HOST": " 127.0.0.1 ", "PORT": "2525", "use_tls": "false", "timeout": "5"}
    backend = make_backend(TransportConf(options=typed))
    read = (backend.host, backend.port, backend.use_tls, backend.timeout)
    assert read == ("127.0.0.1", 2525, False, 5)


@allows_deprecated
def test_another_host_does_not_get_the_default_login(override):
    override(EMAIL_HOST_USER="shop", EMAIL_HOST_PASSWORD="secret")
    assert not make_backend(TransportConf("bulk", options={"host": "127.0.0.1"})).password


def test_another_queue_is_no_transport(monkeypatch, override):
    monkeypatch.setattr(console.EmailBackend, "__module__", "post_office.backends")
    override(SAFE_MAIL=transport(BACKEND="django.core.mail.backends.console.EmailBackend"))
    [(number, text)] = problems()
    assert (number, "another queue" in text) == ("E004", True)
