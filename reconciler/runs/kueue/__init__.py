"""Why a run waits in Kueue."""
