package status

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestOnlyTheJobsUserIsAnswered(t *testing.T) {
	const variable = "LOCKSTEP_TEST_SOCKET"
	if name := os.Getenv(variable); name != "" {
		conn, err := net.Dial("unix", name)
		require.NoError(t, err)
		_, _ = fmt.Fprintln(conn, "{}") // the listener may have hung up
		answer, _ := io.ReadAll(conn)
		fmt.Printf("trusted %v, answered %v\n", isOwnUser(conn), len(answer) > 0)
		return
	}
	if os.Geteuid() != 0 {
		testjob.Unavailable(t, "acting as another user needs root")
	}
	l, err := Listen(Address{Size: 1}, &Surveyor{Own: Rank{Size: 1, Since: time.Now()}.Survey})
	require.NoError(t, err)
	defer l.Close()
	for user, want := range map[uint32]string{0: "trusted true, answered true", 54321: "trusted false, answered false"} {
		// The path of the test binary is closed to other users.
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		cmd.Env, cmd.Dir = []string{variable + "=" + l.socket.Addr().String()}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Contains(t, string(out), want)
	}
}
