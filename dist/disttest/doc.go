// Package disttest runs the body of a Go test on several ranks.
//
//	func TestMain(m *testing.M) { disttest.Main(m) }
//
//	func TestSum(t *testing.T) {
//		disttest.Run(t, 4, func(t *testing.T, world *dist.Group) {
//			sum, err := dist.AllReduceScalar(t.Context(), world, 1, dist.Sum)
//			require.NoError(t, err)
//			require.Equal(t, 4, sum)
//		})
//	}
//
// Under plain "go test" each call of [Run] starts its own ranks, by running the test
// binary again. Under a launcher, as in "go test -exec 'mpirun -np 4'", it uses the
// launcher's ranks. Either way the code of a test before Run runs in every rank, and
// what a body leaves in memory is lost to the test: use [SharedDir].
//
// [RunMPI] does the same for code that is written on package mpi.
package disttest
