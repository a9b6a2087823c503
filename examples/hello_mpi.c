/* Each rank says who it is, and rank 0 adds up the ranks. Build it with mpicc. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank = 0;
	int size = 0;
	int sum = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	printf("hello from rank %d of %d\n", rank, size);

	MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("the ranks add up to %d\n", sum);
	return MPI_Finalize();
}
