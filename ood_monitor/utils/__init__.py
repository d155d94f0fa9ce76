"""General helpers: files, threads, JIT compilation, progress bars and geometry."""
