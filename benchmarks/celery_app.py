"""Listed among the installed apps, so that the application's process loads it too."""

from celery import Celery

app = Celery("benchmarks", config_source="django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
