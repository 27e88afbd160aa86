"""The benchmarks. `benches/run` starts them."""
