"""The Celery app, used only with `REDIS_URL`. The database is the queue; a message only wakes a worker."""

import ssl

from celery import Celery
from django.conf import settings

WAKE_TASK_NAME = "pinnweb.wake"

app = Celery("pinnweb", broker=settings.REDIS_URL, fixups=[])
app.conf.update(
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_transport_options={
        "global_keyprefix": "pinnweb:",
        "max_retries": 0,
        "socket_connect_timeout": 2,
        "socket_timeout": 2,
    },
    task_ignore_result=True,
    task_publish_retry=False,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
)
if settings.REDIS_URL.startswith("rediss:"):  # Celery would otherwise accept any certificate.
    app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
