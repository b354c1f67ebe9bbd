"""The pages, the JSON API and the HTML report, for people who have no database login.

`server` finds out who is asking, and hands each route a `Caller`, which narrows every query to what
Kubernetes lets that person list. Nothing here writes, and all rows come through `reading`.
"""
