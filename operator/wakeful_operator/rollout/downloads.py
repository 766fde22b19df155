"""Tells which revisions have a download that advances. Those are neither idle nor failing."""

from dataclasses import dataclass

from wakeful_operator.rollout.revisions import Revisions

# A replica that the Hub rate-limits may have to wait for five minutes.
STALLED_AFTER_S = 360


@dataclass(frozen=True)
class DownloadProgress:
    done_bytes: int
    advanced_at: float

    def is_advancing(self, now: float) -> bool:
        return now - self.advanced_at < STALLED_AFTER_S


Downloads = dict[str | None, DownloadProgress]
"""By revision."""


def track_downloads(before: Downloads, revisions: Revisions, now: float) -> Downloads:
    """A download is remembered while its container restarts, and until its replica is ready."""
    downloads: Downloads = {}
    for revision, health in revisions.current.items():
        unready = [each for each in health.live if not each.is_ready]
        states = (each.state for each in unready if each.state)
        done = [state.download.done_bytes for state in states if state.download]
        last = before.get(revision)
        if done and (last is None or sum(done) != last.done_bytes):
            downloads[revision] = DownloadProgress(sum(done), now)
        elif last and unready:
            downloads[revision] = last
    return downloads
