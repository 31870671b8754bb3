import django.db.models.deletion
from django.db import migrations, models

import django_safe_mail.models.breaker
import django_safe_mail.models.fields
import django_safe_mail.models.recipient

from . import _upgrade_0002

_MODEL_CHANGES = [
    migrations.CreateModel(
        name="BlockedAddress",
        fields=[
            (
                "id",
                models.BigAutoField(
                    auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                ),
            ),
            ("digest", models.CharField(max_length=64)),
            ("address", models.CharField(default="", max_length=255, verbose_name="address")),
            (
                "purpose",
                models.CharField(blank=True, default="", max_length=64, verbose_name="purpose"),
            ),
            (
                "cause",
                models.CharField(
                    choices=[
                        ("manual", "Blocked"),
                        ("bounce", "Hard bounce"),
                        ("complaint", "Spam complaint"),
                        ("unsubscribe", "Unsubscribed"),
                        ("erasure", "Erased"),
                    ],
                    default="manual",
                    max_length=11,
                    verbose_name="cause",
                ),
            ),
            (
                "reason",
                models.CharField(blank=True, default="", max_length=255, verbose_name="reason"),
            ),
            ("actor", models.CharField(default="", max_length=255, verbose_name="added by")),
            ("created_at", django_safe_mail.models.fields.UtcDateTimeField(verbose_name="added")),
            (
                "until",
                django_safe_mail.models.fields.UtcDateTimeField(
                    blank=True, null=True, verbose_name="until"
                ),
            ),
        ],
        options={
            "verbose_name": "blocked address",
            "verbose_name_plural": "blocked addresses",
            "default_permissions": ("view", "add", "delete"),
        },
    ),
    migrations.RemoveConstraint(
        model_name="emailattempt",
        name="safe_mail_claim_has_token",
    ),
    migrations.RemoveIndex(
        model_name="emailattempt",
        name="safe_mail_due",
    ),
    migrations.RemoveField(
        model_name="emailattempt",
        name="form",
    ),
    migrations.RemoveField(
        model_name="emailattempt",
        name="inquiries",
    ),
    migrations.RemoveField(
        model_name="emailattempt",
        name="token",
    ),
    migrations.RemoveField(
        model_name="transportstate",
        name="drained_at",
    ),
    migrations.RemoveField(
        model_name="transportstate",
        name="failing_since",
    ),
    migrations.RemoveField(
        model_name="transportstate",
        name="failures",
    ),
    migrations.RemoveField(
        model_name="transportstate",
        name="last_error",
    ),
    migrations.RemoveField(
        model_name="transportstate",
        name="retry_at",
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="build_token",
        field=models.UUIDField(null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="check_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="claim_expires_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="claim_token",
        field=models.UUIDField(null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="format_version",
        field=models.SmallIntegerField(default=1),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="handoff_transport",
        field=models.CharField(default="", max_length=64),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="has_doubt",
        field=models.BooleanField(default=False),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="is_resend",
        field=models.BooleanField(default=False),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="marked_sent_by",
        field=models.CharField(max_length=255, null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="marketing",
        field=models.BooleanField(default=False),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="needs_own_transport",
        field=models.BooleanField(default=False),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="origin",
        field=models.CharField(default="", max_length=64),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="provider_checks",
        field=models.IntegerField(default=0),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="refused_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddField(
        model_name="emailattempt",
        name="was_replayed",
        field=models.BooleanField(default=False),
    ),
    migrations.AddField(
        model_name="transportstate",
        name="breakers",
        field=django_safe_mail.models.breaker.BreakersField(
            default=dict, encoder=django_safe_mail.models.fields.StorableJSONEncoder
        ),
    ),
    migrations.AddField(
        model_name="transportstate",
        name="chain_again_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddField(
        model_name="transportstate",
        name="previous_sweep_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddField(
        model_name="transportstate",
        name="wake_ups",
        field=models.JSONField(default=dict),
    ),
    migrations.AlterField(
        model_name="content",
        name="attempt",
        field=models.ForeignKey(
            db_constraint=False,
            db_index=False,
            on_delete=django.db.models.deletion.CASCADE,
            related_name="+",
            to="django_safe_mail.emailattempt",
        ),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="accepted_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="attachments",
        field=models.JSONField(
            default=list, encoder=django_safe_mail.models.fields.StorableJSONEncoder
        ),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="created_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(verbose_name="created"),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="doubted_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="due_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="expires_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="handoff_started_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="recipients",
        field=django_safe_mail.models.recipient.RecipientListField(
            default=tuple, encoder=django_safe_mail.models.fields.StorableJSONEncoder
        ),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="replay_until",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="emailattempt",
        name="settled_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="event",
        name="at",
        field=django_safe_mail.models.fields.UtcDateTimeField(),
    ),
    migrations.AlterField(
        model_name="event",
        name="detail",
        field=models.JSONField(
            default=dict, encoder=django_safe_mail.models.fields.StorableJSONEncoder
        ),
    ),
    migrations.AlterField(
        model_name="event",
        name="kind",
        field=models.CharField(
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
                ("released", "Released after a move of the database"),
                ("left_out", "Some recipients were left out"),
                ("held", "It waits for its transport"),
                ("moved", "Moved to another transport"),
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
    migrations.AlterField(
        model_name="transportstate",
        name="alerted",
        field=models.JSONField(default=list),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="ask_again_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="leases",
        field=models.JSONField(default=dict),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="rate_used_until",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="swept_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="wanted_until",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AlterField(
        model_name="transportstate",
        name="worker_seen_at",
        field=django_safe_mail.models.fields.UtcDateTimeField(null=True),
    ),
    migrations.AddIndex(
        model_name="emailattempt",
        index=models.Index(
            condition=models.Q(("state", "queued")),
            fields=["state", "transport", "marketing", "-priority", "due_at"],
            name="safe_mail_due",
        ),
    ),
    migrations.AddIndex(
        model_name="emailattempt",
        index=models.Index(
            condition=models.Q(("state", "queued")),
            fields=["state", "transport", "due_at", "origin"],
            name="safe_mail_next",
        ),
    ),
    migrations.AddIndex(
        model_name="emailattempt",
        index=models.Index(
            condition=models.Q(("state", "uncertain")),
            fields=["state", "handoff_transport", "check_at"],
            name="safe_mail_check",
        ),
    ),
    migrations.AddIndex(
        model_name="emailattempt",
        index=models.Index(
            condition=models.Q(("has_doubt", True)),
            fields=["has_doubt", "created_at"],
            name="safe_mail_doubt",
        ),
    ),
    migrations.AddConstraint(
        model_name="content",
        constraint=models.UniqueConstraint(fields=("attempt", "position"), name="safe_mail_slice"),
    ),
    migrations.AddConstraint(
        model_name="emailattempt",
        constraint=models.CheckConstraint(
            condition=models.Q(
                models.Q(("state", "claimed"), _negated=True),
                models.Q(("claim_expires_at__isnull", False), ("claim_token__isnull", False)),
                _connector="OR",
            ),
            name="safe_mail_claim_has_token",
        ),
    ),
    migrations.AddConstraint(
        model_name="blockedaddress",
        constraint=models.UniqueConstraint(
            fields=("digest", "purpose", "cause"), name="safe_mail_block"
        ),
    ),
]


class Migration(migrations.Migration):
    atomic = False  # it commits batch by batch
    dependencies = [("django_safe_mail", "0001_initial")]

    operations = [
        migrations.RunPython(migrations.RunPython.noop, _upgrade_0002.backwards),
        migrations.SeparateDatabaseAndState(state_operations=_MODEL_CHANGES),
        migrations.RunPython(_upgrade_0002.forwards, migrations.RunPython.noop),
    ]
