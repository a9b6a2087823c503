/* Estimates pi by throwing darts. MPI carries the messages, and wikigate only the checkpoints, so the job can be
 * stopped at any time and still prints the same result.
 *
 *     cargo build --release
 *     mpicc examples/pi_mpi.c -o pi -I target/release -L target/release -lwikigate_rank -Wl,-rpath,"$PWD/target/release"
 *     wikigate submit -N 2 --checkpoint-interval 10s --wrap 'wikigate run ./pi 100000'
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <wikigate_rank.h>

#define DARTS_PER_STEP 100000

/* All that a rank needs to go on. */
struct state {
	uint64_t step;
	uint64_t random;
	uint64_t hits;
};

static ssize_t check(ssize_t result)
{
	if (result < 0) {
		fprintf(stderr, "pi: %s\n", wg_error());
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return result;
}

/* A number from 0 to 1, from the top bits of a linear congruential generator. */
static double draw(struct state *state)
{
	state->random = state->random * 6364136223846793005U + 1442695040888963407U;
	return (double)(state->random >> 11) / (double)(UINT64_C(1) << 53);
}

static uint64_t throw_darts(struct state *state)
{
	uint64_t hits = 0;

	for (int dart = 0; dart < DARTS_PER_STEP; dart++) {
		double x = draw(state);
		double y = draw(state);

		hits += x * x + y * y < 1;
	}
	return hits;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	check(wg_init());

	uint64_t steps = argc > 1 ? strtoull(argv[1], NULL, 10) : 1000;
	struct state state = { .random = (uint64_t)wg_rank() };

	/* On a first run this leaves the state as it is. */
	check(wg_restore(&state, sizeof state));
	if (wg_rank() == 0)
		printf("starting at step %" PRIu64 "\n", state.step);

	for (; state.step < steps; state.step++) {
		/* Every rank gets the same answer here, where no MPI message is under way. */
		if (check(wg_due()))
			check(wg_save(&state, sizeof state));

		uint64_t hits = throw_darts(&state);

		MPI_Allreduce(MPI_IN_PLACE, &hits, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
		state.hits += hits;
	}

	double darts = (double)steps * DARTS_PER_STEP * wg_size();

	if (wg_rank() == 0)
		printf("result after %" PRIu64 " steps: %.12f\n", steps, 4 * (double)state.hits / darts);
	check(wg_finalize());
	return MPI_Finalize();
}
