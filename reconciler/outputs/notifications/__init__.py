"""Webhooks and alerts. Both follow what is committed, so that no crash loses one.

`collector` queues a webhook for each transition, and `sender` posts the queue. `alerter` works out
which alerts should fire, and `alert_sender` tells each Alertmanager. `notifier` runs them all.
"""
