"""The Operator controller, which installs the package that an Operator names.

It is the only part that changes anything in the cluster but Events and the Lease, and it needs no
database. `catalogs` says what exists, `resolution` chooses a bundle, and `installers` asks for it.
`planner` joins the three into a plan for each Operator, and `controller` carries the plan out.
"""
