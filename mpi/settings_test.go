package mpi_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func TestJobOneRankWarnsOfAnUnknownVariable(t *testing.T) {
	body := func() { require.NoError(t, errors.Join(mpi.Init(), mpi.Finalize())) }
	job := testjob.Self(t, 2, "LOCKSTEP_MPI_LIB_PATH=x")
	if testjob.IsRank() {
		testjob.Launcher{}.OnRanks(t, job, body)
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		out := l.OnRanks(t, job, body)
		require.Equal(t, 1, strings.Count(out, "the nearest is LOCKSTEP_MPI_LIBRARY"), out)
	})
}
