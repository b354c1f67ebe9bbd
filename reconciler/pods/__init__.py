"""Says why one pod is not working, whatever it belongs to.

Notebooks and runs both consist of pods, and must give the same cause for the same trouble. So the
kinds' rules ask here. This is where the kubelet's and the scheduler's words are read: a pod and its
Events go in, and a word of `model/causes.py` comes out, with a sentence and a time.
"""
