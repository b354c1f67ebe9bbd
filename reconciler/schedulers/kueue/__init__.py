"""Why a run or a pod waits in Kueue."""
