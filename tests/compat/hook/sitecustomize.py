"""Makes a process list each of its metrics with its labels, even before there is a sample.

Python imports this file at startup when its folder is on PYTHONPATH. A labelled metric otherwise
shows no labels until the event that it counts has happened.
"""

from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import CollectorRegistry

_get_metric, _collect = MetricWrapperBase._get_metric, CollectorRegistry.collect


def get_metric(self):
    family = _get_metric(self)
    family._labelnames = self._labelnames
    return family


def collect(self):
    for family in _collect(self):
        if not family.samples:
            suffix = {"counter": "_total", "histogram": "_count"}.get(family.type, "")
            labels = dict.fromkeys(getattr(family, "_labelnames", ()), "none")
            family.add_sample(family.name + suffix, labels, 0)
        yield family


MetricWrapperBase._get_metric, CollectorRegistry.collect = get_metric, collect
