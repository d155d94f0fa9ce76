"""The benchmarks. Each module has `add_arguments(parser)`, `run(options)` and `render(result)`."""
