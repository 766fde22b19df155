"""Tells which revisions have a download that advances. Those are neither idle nor failing."""

from dataclasses import dataclass

from wakeful_operator.rollout.revisions import Revisions

# A replica that the Hub rate-limits may have to wait for five minutes.
STALLED_AFTER_S = 360


@dataclass(frozen=True)
class DownloadProgress:
    furthest: dict[tuple[str | None, int], int]
    """The most bytes that each download has had, by node and size. Starting over is no progress."""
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
        last = before.get(revision)
        furthest = dict(last.furthest) if last else {}
        for replica in unready:
            if replica.state and (download := replica.state.download):
                key = replica.pod.node, download.total_bytes
                furthest[key] = max(furthest.get(key, 0), download.done_bytes)
        if furthest and (last is None or furthest != last.furthest):
            downloads[revision] = DownloadProgress(furthest, now)
        elif last and unready:
            downloads[revision] = last
    return downloads
