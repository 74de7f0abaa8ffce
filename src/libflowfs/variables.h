/* What `flowfs run` tells libflowfs and the Python module, besides where the daemon is. */
#pragma once

#define FUNCTIONS_VARIABLE "FLOWFS_FUNCTIONS"
#define PROGRAM_VARIABLE "_FLOWFS_PROGRAM" /* the path of flowfs, which carries the library */

/* For each mount, a line with its mount point and one with a path that leads under it. */
#define STORES_VARIABLE "_FLOWFS_STORES"
