span_library_sources = []
