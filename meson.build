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
  ['-include', meson.project_source_root() / 'src/base/compat.h'],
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
uring = dependency('liburing', version: '>= 2.3', include_type: 'system')
libraries = [
  dependency('threads'),
  dependency('fuse3', version: '>= 3.14', include_type: 'system'),
  uring,
  dependency('jansson', version: '>= 2.14', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  dependency('libzstd', version: '>= 1.4', include_type: 'system'),
  dependency('libdw', version: '>= 0.176', include_type: 'system'),
  dependency('nettle', include_type: 'system'),
  cc.find_library('m'),
]

embed = find_program('tools/embed')

# Each directory adds its files to this list.
sources = []
subdir('src/base')
subdir('src/config')
subdir('src/control')
subdir('src/library')
subdir('src/daemon')
subdir('src/analysis')
subdir('src/cli')

core = static_library(
  'flowfs-core',
  sources,
  include_directories: includes,
  dependencies: libraries,
)
core_dependency = declare_dependency(
  link_with: core,
  include_directories: includes,
  dependencies: libraries,
)

executable(
  'flowfs',
  'src/cli/main.c',
  c_args: '-DLIBURING_BUILT_WITH="@0@"'.format(uring.version()),
  dependencies: core_dependency,
  install: true,
)

# Not where bash-completion's pkg-config file says: that is outside a prefix in a home directory.
install_data(
  'conf/completion.bash',
  rename: 'flowfs',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_man('docs/flowfs.1')

# Side by side as they are here, so that the links between them hold.
shared = get_option('datadir') / 'flowfs'
install_data('README.md', install_dir: shared)
install_subdir('conf', exclude_files: 'completion.bash', install_dir: shared)
install_subdir('docs', exclude_files: 'flowfs.1', install_dir: shared)

subdir('tests/unit')
