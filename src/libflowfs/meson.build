# It goes into other people's programs, so it has no sanitizer.
if span_library_sources.length() > 0
  libflowfs = shared_library(
    'flowfs',
    span_library_sources,
    include_directories: includes,
    dependencies: dependency('threads'),
    gnu_symbol_visibility: 'hidden',
    override_options: ['b_sanitize=none'],
    version: '1.0.0',
    install: true,
  )
endif
