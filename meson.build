project(
  'flowfs',
  'c',
  version: '1.0.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DFUSE_USE_VERSION=312',
  '-DFLOWFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wvla',
    # Messages are cut to fit their buffers on purpose.
    '-Wno-format-truncation',
  ),
  language: 'c',
)

includes = include_directories('include', 'src')
libraries = [
  dependency('threads'),
  dependency('fuse3', version: '>= 3.14', include_type: 'system'),
  dependency('liburing', version: '>= 2.3', include_type: 'system'),
  dependency('jansson', version: '>= 2.14', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  dependency('libzstd', version: '>= 1.4', include_type: 'system'),
  cc.find_library('m'),
]

# Each directory adds its files to this list.
sources = []
subdir('src/base')
subdir('src/config')
subdir('src/trace')
subdir('src/reader')
subdir('src/analysis')
subdir('src/export')
subdir('src/backing')
subdir('src/serve')
subdir('src/fs')
subdir('src/control')
subdir('src/daemon')
subdir('src/cli')

core = static_library('flowfs', sources, include_directories: includes, dependencies: libraries)
core_dependency = declare_dependency(
  link_with: core,
  include_directories: includes,
  dependencies: libraries,
)

executable('flowfs', 'src/cli/main.c', dependencies: core_dependency, install: true)

subdir('tests/unit')
