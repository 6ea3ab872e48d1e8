"""Plugins in two parts: a `Job` on the driver splits the work into `Task`s that run on executors."""
