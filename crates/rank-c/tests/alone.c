/* Makes each call outside a job, and ends with status 1 at the first wrong result. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wikigate_rank.h>

#define EXPECT(condition) expect(condition, #condition)

static void expect(int holds, const char *condition)
{
	if (!holds) {
		fprintf(stderr, "not true: %s (%s)\n", condition, wg_error());
		exit(1);
	}
}

int main(void)
{
	char buffer[8] = "";
	int source = -1;
	double start = wg_time();

	EXPECT(wg_rank() == WG_ERROR_STATE);
	EXPECT(wg_init() == 0);
	EXPECT(wg_init() == WG_ERROR_STATE);
	EXPECT(wg_rank() == 0 && wg_size() == 1);
	EXPECT(wg_restore(buffer, sizeof buffer) == 0);
	EXPECT(wg_due() == 0);
	EXPECT(wg_save("state", 5) == WG_ERROR_STATE);

	EXPECT(wg_send(1, 7, "hello", 6) == WG_ERROR_ARGUMENT);
	EXPECT(strcmp(wg_error(), "there is no rank 1 among 1") == 0);
	EXPECT(wg_send(0, 7, NULL, 6) == WG_ERROR_ARGUMENT);
	EXPECT(wg_send(0, 7, "hello", 6) == 0);
	EXPECT(wg_send(0, 7, NULL, 0) == 0);
	EXPECT(wg_probe(WG_ANY, 7) == 1 && wg_probe(0, 8) == 0);

	EXPECT(wg_recv(WG_ANY, 7, buffer, 5, &source) == WG_ERROR_ROOM && wg_needed() == 6);
	EXPECT(wg_recv(WG_ANY, 7, buffer, sizeof buffer, &source) == 6);
	EXPECT(strcmp(buffer, "hello") == 0 && source == 0);
	EXPECT(wg_recv(0, 7, NULL, 0, NULL) == 0);
	EXPECT(wg_recv(0, 7, NULL, 0, NULL) == WG_ERROR_DEADLOCK);

	EXPECT(wg_time() > start);
	EXPECT(wg_finalize() == 0);
	EXPECT(wg_finalize() == WG_ERROR_STATE);
	return 0;
}
