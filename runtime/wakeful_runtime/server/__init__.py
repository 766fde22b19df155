"""What every pod has, whatever its backend: routes, admission, draining, standby and metrics."""
