"""Work must not grow with the table: each query has its index, and their number is fixed."""

from datetime import date

import pytest
from django.core.mail import send_mail, send_mass_mail
from django.db import connection
from django.test.utils import CaptureQueriesContext

from benchmarks import history
from django_safe_mail import get_status, tasks
from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.recovery import provider_checks, retention, sweep
from django_safe_mail.worker import builders, due

from .support import PAT, queue

pytestmark = pytest.mark.django_db(transaction=True)


def count_queries(action):
    with CaptureQueriesContext(connection) as queries:
        action()
    return sum("safe_mail" in query["sql"] for query in queries)


def explain(action):
    with CaptureQueriesContext(connection) as queries:
        action()
    (statement,) = (q["sql"] for q in queries if EmailAttempt._meta.db_table in q["sql"])
    with connection.cursor() as cursor:
        cursor.execute(f"{connection.ops.explain_query_prefix()} {statement}")
        rows = cursor.fetchall()
    # MySQL also lists the indexes that it passed over.
    return str([row[5] for row in rows] if connection.vendor == "mysql" else rows)


def test_each_recurring_query_uses_its_index(smtp):
    about = queue()
    history.add(sent=6000, due=1500, not_due=1500)
    mails = EmailAttempt.objects
    # MySQL has no partial indexes, so there any index that begins with the state will do.
    by_state = {"state", "due", "expiry", "next", "check"}
    for query, indexes in [
        (due.waiting("default", "default")[:100], {"due"}),
        (sweep.overdue("default", State.QUEUED)[:200], {"expiry"}),
        (sweep.stale_claims("default"), by_state),
        (builders.waiting("default"), by_state),
        (provider_checks.due("default", "default"), by_state),
        (retention.old_content("default")[:500], {"content_kept"}),
        (retention.old_history("default")[:500], {"settled"}),
        (mails.to(PAT), {"term"}),
        (mails.filter(key="booking-1"), {"key"}),
        (mails.about(about), {"about"}),
        (mails.filter(created_at__date=date(2020, 1, 1)), {"created"}),
        (mails.order_by("-created_at")[:50], {"created"}),
    ]:
        plan = query.explain()
        assert any(f"safe_mail_{index}" in plan for index in indexes), (str(query.query), plan)

    # An idle worker asks these again and again, however much mail is scheduled.
    for action in [lambda: due.next_due_at("default"), lambda: due.anything_is_due(["default"])]:
        assert "safe_mail_next" in (plan := explain(action)), plan


@pytest.mark.skipif(connection.vendor != "postgresql", reason="only its mail has an origin")
def test_waiting_mail_is_counted_without_reading_its_rows(smtp):
    queue()
    history.add(sent=6000, due=1500, not_due=1500)
    with CaptureQueriesContext(connection) as queries:
        get_status()
    counts = [q["sql"] for q in queries if "origin" in q["sql"] and "= 'queued'" in q["sql"]]
    assert len(counts) == 2
    with connection.cursor() as cursor:
        cursor.execute("SET enable_seqscan = off")  # the table is small, and so is its cost
        plans = [str(cursor.execute(f"EXPLAIN {count}").fetchall()) for count in counts]
        cursor.execute("RESET enable_seqscan")
    assert all("Index Only Scan using safe_mail_next" in plan for plan in plans), plans


@pytest.mark.parametrize("action", [get_status, tasks.sweep])
def test_the_number_of_queries_does_not_depend_on_the_table(smtp, action):
    queue()
    action()
    when_empty = count_queries(action)
    history.add(sent=300, due=300, not_due=300)
    assert count_queries(action) == when_empty < 40


def test_a_send_is_at_most_three_inserts_and_a_batch_shares_them(smtp):
    for_one = count_queries(lambda: send_mail("Hello", "Hi.", None, [PAT]))
    for_many = count_queries(lambda: send_mass_mail([("Hello", "Hi.", None, [PAT])] * 20))
    assert 1 <= for_one == for_many <= 3
