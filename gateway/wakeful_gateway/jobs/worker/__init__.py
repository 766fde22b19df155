"""Claims jobs from the store, runs them on replicas, and writes their output back."""
