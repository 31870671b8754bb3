import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import django_safe_mail.models.attempt
import django_safe_mail.models.fields
import django_safe_mail.models.recipient


def store_content_as_given(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """PostgreSQL would spend longer failing to compress an attachment than writing it."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE django_safe_mail_content ALTER data SET STORAGE EXTERNAL"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="OutboxDatabase",
            fields=[
                ("alias", models.CharField(max_length=100, primary_key=True, serialize=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="TransportState",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("version", models.BigIntegerField(default=0)),
                ("leases", django_safe_mail.models.fields.JsonTextField(default=dict)),
                ("wanted_until", django_safe_mail.models.fields.InstantField(null=True)),
                ("drained_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("rate_used_until", django_safe_mail.models.fields.InstantField(null=True)),
                ("paused", models.BooleanField(default=False)),
                ("paused_by", models.CharField(default="", max_length=255)),
                ("failures", models.IntegerField(default=0)),
                ("failing_since", django_safe_mail.models.fields.InstantField(null=True)),
                ("last_error", models.TextField(default="")),
                ("retry_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("ask_again_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("worker_seen_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("swept_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("alerted", django_safe_mail.models.fields.JsonTextField(default=list)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UsedKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("attempt_id", models.UUIDField(db_index=True)),
                ("content_digest", models.CharField(max_length=64)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="EmailAttempt",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=django_safe_mail.models.attempt.new_id,
                        primary_key=True,
                        serialize=False,
                        verbose_name="id",
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("rendering", "Being built"),
                            ("queued", "Queued"),
                            ("claimed", "Sending"),
                            ("uncertain", "Uncertain"),
                            ("sent", "Sent"),
                            ("refused", "Refused"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("dismissed", "Dismissed"),
                        ],
                        max_length=9,
                        verbose_name="state",
                    ),
                ),
                ("version", models.IntegerField(default=0)),
                ("transport", models.CharField(max_length=64, verbose_name="transport")),
                ("purpose", models.CharField(default="", max_length=64, verbose_name="purpose")),
                ("priority", models.SmallIntegerField(default=0, verbose_name="priority")),
                ("sensitive", models.BooleanField(default=False)),
                ("key", models.CharField(max_length=255, null=True, verbose_name="key")),
                ("about_type", models.CharField(default="", max_length=200)),
                ("about_id", models.CharField(max_length=255, null=True)),
                ("about_database", models.CharField(default="", max_length=100)),
                ("subject", models.CharField(default="", max_length=255, verbose_name="subject")),
                ("sender", models.CharField(default="", max_length=255, verbose_name="sender")),
                ("message_id", models.CharField(default="", max_length=255)),
                ("attachments", django_safe_mail.models.fields.JsonTextField(default=list)),
                ("form", models.SmallIntegerField()),
                ("size", models.IntegerField(default=0)),
                ("sha256", models.CharField(default="", max_length=64)),
                ("has_content", models.BooleanField(default=True)),
                ("recipients", django_safe_mail.models.recipient.RecipientsField(default=tuple)),
                ("has_failures", models.BooleanField(default=False)),
                ("token", models.UUIDField(null=True)),
                ("awaits_result", models.BooleanField(default=False)),
                ("fingerprint", models.CharField(default="", max_length=64)),
                ("tries", models.IntegerField(default=0)),
                ("retries", models.IntegerField(default=0)),
                ("inquiries", models.IntegerField(default=0)),
                ("alerts", models.SmallIntegerField(default=0)),
                ("created_at", django_safe_mail.models.fields.InstantField(verbose_name="created")),
                ("due_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("expires_at", django_safe_mail.models.fields.InstantField()),
                ("handoff_started_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("accepted_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("doubted_at", django_safe_mail.models.fields.InstantField(null=True)),
                ("replay_until", django_safe_mail.models.fields.InstantField(null=True)),
                ("settled_at", django_safe_mail.models.fields.InstantField(null=True)),
                (
                    "resend_of",
                    models.OneToOneField(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="successor",
                        to="django_safe_mail.emailattempt",
                    ),
                ),
            ],
            options={
                "verbose_name": "email",
                "verbose_name_plural": "emails",
                "permissions": [
                    ("decide_emailattempt", "Can decide what happens to an email"),
                    ("read_emailattempt", "Can read the content of an email"),
                    ("pause_transport", "Can pause and resume a transport"),
                ],
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Content",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.IntegerField()),
                ("data", models.BinaryField()),
                (
                    "attempt",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="django_safe_mail.emailattempt",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", django_safe_mail.models.fields.InstantField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("building", "A worker began to build it"),
                            ("built", "Built"),
                            ("build_failed", "Building it failed"),
                            ("claimed", "A worker began to send it"),
                            ("reported", "The try ended"),
                            ("stale", "The worker never reported back"),
                            ("unsendable", "It could not be sent"),
                            ("expired", "It waited too long"),
                            ("replaying", "Offered again, under the same idempotency key"),
                            ("replayed", "The provider answered the second offer"),
                            ("looked_up", "Looked up at the provider"),
                            ("unaskable", "The provider cannot be asked about it"),
                            ("webhook", "The provider reported on it"),
                            ("covered", "The first mail turned out to have gone"),
                            ("restored", "Restored from a backup"),
                            ("suppressed", "A duplicate was suppressed"),
                            ("marked_sent", "Marked as sent"),
                            ("resent", "Resent"),
                            ("dismissed", "Dismissed"),
                            ("cancelled", "Cancelled"),
                            ("hurried", "Told to go now"),
                            ("asked", "Told to ask the provider"),
                            ("read", "Its content was read"),
                            ("erased", "Its personal data was erased"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("rendering", "Being built"),
                            ("queued", "Queued"),
                            ("claimed", "Sending"),
                            ("uncertain", "Uncertain"),
                            ("sent", "Sent"),
                            ("refused", "Refused"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("dismissed", "Dismissed"),
                        ],
                        default="",
                        max_length=9,
                    ),
                ),
                ("actor", models.CharField(default="", max_length=255)),
                ("detail", django_safe_mail.models.fields.JsonTextField(default=dict)),
                (
                    "attempt",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="django_safe_mail.emailattempt",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SearchTerm",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.CharField(max_length=255)),
                (
                    "attempt",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="terms",
                        to="django_safe_mail.emailattempt",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("state", "queued")),
                fields=["state", "transport", "-priority", "due_at"],
                name="safe_mail_due",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("state", "queued")),
                fields=["state", "expires_at"],
                name="safe_mail_expiry",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(fields=["state", "created_at"], name="safe_mail_state"),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(fields=["created_at"], name="safe_mail_created"),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("settled_at__isnull", False)),
                fields=["settled_at", "state"],
                name="safe_mail_settled",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("has_content", True), ("settled_at__isnull", False)),
                fields=["has_content", "settled_at"],
                name="safe_mail_content_kept",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("has_failures", True)),
                fields=["has_failures", "created_at"],
                name="safe_mail_failures",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("purpose", ""), _negated=True),
                fields=["purpose", "created_at"],
                name="safe_mail_purpose",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("transport", "default"), _negated=True),
                fields=["transport", "created_at"],
                name="safe_mail_transport",
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("key__isnull", False)), fields=["key"], name="safe_mail_key"
            ),
        ),
        migrations.AddIndex(
            model_name="emailattempt",
            index=models.Index(
                condition=models.Q(("about_id__isnull", False)),
                fields=["about_id", "about_type"],
                name="safe_mail_about",
            ),
        ),
        migrations.AddConstraint(
            model_name="emailattempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("settled_at__isnull", True),
                        ("state__in", ["rendering", "queued", "claimed", "uncertain"]),
                    ),
                    models.Q(
                        ("settled_at__isnull", False),
                        ("state__in", ["sent", "refused", "expired", "cancelled", "dismissed"]),
                    ),
                    _connector="OR",
                ),
                name="safe_mail_settled_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="emailattempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "claimed"), _negated=True),
                    models.Q(("due_at__isnull", False), ("token__isnull", False)),
                    _connector="OR",
                ),
                name="safe_mail_claim_has_token",
            ),
        ),
        migrations.AddConstraint(
            model_name="emailattempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "sent"), _negated=True),
                    ("accepted_at__isnull", False),
                    _connector="OR",
                ),
                name="safe_mail_sent_was_accepted",
            ),
        ),
        migrations.AddConstraint(
            model_name="emailattempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("accepted_at__isnull", True),
                    models.Q(("state__in", ["refused", "expired", "cancelled"]), _negated=True),
                    _connector="OR",
                ),
                name="safe_mail_unsent_not_accepted",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("kind", "suppressed")),
                fields=["kind", "at"],
                name="safe_mail_suppressed",
            ),
        ),
        migrations.AddIndex(
            model_name="searchterm",
            index=models.Index(fields=["text"], name="safe_mail_term"),
        ),
        migrations.RunPython(store_content_as_given, migrations.RunPython.noop),
    ]
