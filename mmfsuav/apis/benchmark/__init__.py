"""Compare the speed of this package's detectors with upstream ones on the same images."""

from mmfsuav.apis.benchmark.runner import BenchmarkResult, run_benchmark

__all__ = ['BenchmarkResult', 'run_benchmark']
