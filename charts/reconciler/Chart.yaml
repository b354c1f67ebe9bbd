apiVersion: v2
name: reconciler
description: Tells what state training jobs, Notebooks and Operators are in, and why
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [kubeflow, notebooks, jobset, olm, postgresql]
