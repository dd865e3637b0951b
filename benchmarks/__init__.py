"""Speed, memory and search-quality checks. Run each as `python -m benchmarks.NAME`."""
