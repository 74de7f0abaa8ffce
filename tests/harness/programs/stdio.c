/* Writes a table with stdio, patches it, and saves a copy by the usual rename. */
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
	char line[100];
	FILE *table = fopen("table.txt", "w+");
	FILE *copy = fopen("copy.tmp", "w");
	int failed = !table || !copy;

	for (int i = 0; i < 20000 && !failed; i++)
		failed = fprintf(table, "%8d %12.6f\n", i, i / 7.0) < 0;
	if (failed || fseek(table, 0, SEEK_SET) || fputs("patched", table) < 0 || fflush(table))
		exit(1);
	while (fgets(line, sizeof(line), table))
		failed |= fputs(line, copy) < 0;
	return failed || fclose(copy) || rename("copy.tmp", "copy.txt") || remove("table.txt");
}
