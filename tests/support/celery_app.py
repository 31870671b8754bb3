"""The Celery app of a worker process, as Celery's own guide sets it up."""

from celery import Celery

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
