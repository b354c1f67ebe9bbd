"""Webhooks and alerts. Both follow what is committed, so that no crash loses one.

`webhook_collector` queues webhooks, and `webhook_sender` posts them. `alerter` works out which
alerts should fire, and `alert_sender` tells each Alertmanager. `notifier` runs them all.
"""
