"""The parts of tools/bench: what is measured (workloads), and through what (subjects)."""
