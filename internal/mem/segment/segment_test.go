package segment

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestHoldersShareMemoryAndSeeLocks(t *testing.T) {
	size := PageAlign(1)
	first, ticket, err := Create(size)
	require.NoError(t, err)
	second, err := Attach(ticket, size)
	require.NoError(t, err)

	first.Bytes()[5] = 7
	require.EqualValues(t, 7, second.Bytes()[5])
	Discard(first.Bytes())
	require.Zero(t, second.Bytes()[5])

	require.False(t, second.Locked(3))
	require.NoError(t, first.Lock(3))
	require.True(t, second.Locked(3))
	require.NoError(t, first.Close())
	require.False(t, second.Locked(3))
	require.NoError(t, second.Close())
}

func TestTheCreatorHandsItOverWhereProcIsClosed(t *testing.T) {
	size := PageAlign(1)
	first, ticket, err := Create(size)
	require.NoError(t, err)
	ticket.PID = -1
	second, err := Attach(ticket, size)
	require.NoError(t, err)

	first.Bytes()[5] = 7
	require.EqualValues(t, 7, second.Bytes()[5])
	require.NoError(t, first.Lock(0))
	require.True(t, second.Locked(0), "each has locks of its own")
	require.NoError(t, first.Close())
	require.False(t, second.Locked(0))
	require.NoError(t, second.Close())
	require.Nil(t, offered.listener)
}

func TestOnlyTheOwnerMayOpenItAndItHasNoName(t *testing.T) {
	s, _, err := Create(1)
	require.NoError(t, err)
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(s.fd, &stat))
	require.EqualValues(t, 0o600, stat.Mode&0o777)
	require.Zero(t, stat.Nlink, "no directory holds it, so nothing can be left behind")
	require.ErrorIs(t, unix.Ftruncate(s.fd, 0), unix.EPERM)
	require.NoError(t, s.Close())
}

func TestAttachRefusesOtherFiles(t *testing.T) {
	s, ticket, err := Create(4096)
	require.NoError(t, err)
	_, err = Attach(ticket, 8192)
	require.ErrorContains(t, err, "holds 4096 bytes, not 8192")

	otherJob := ticket
	otherJob.Token[0]++
	_, err = Attach(otherJob, 4096)
	require.ErrorContains(t, err, "is not this job's shared memory")

	require.NoError(t, s.Close())
	_, err = Attach(ticket, 4096)
	require.ErrorIs(t, err, os.ErrNotExist)
}
