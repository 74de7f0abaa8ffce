sources += files('layouts.c', 'lov.c', 'servers.c')
