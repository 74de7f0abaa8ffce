sources += files('locator.c', 'lov.c', 'servers.c')
