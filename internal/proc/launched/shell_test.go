package launched

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInteractiveShells(t *testing.T) {
	for command, want := range map[string]bool{
		"/usr/bin/bash": true, "-zsh": true, "bash -i -l": true, "bash --rcfile my.rc": true, "bash -o vi": true, "tcsh": true,
		"bash job.sh": false, "sh -c ./app": false, "bash -lc ./app": false, "bash -o pipefail job.sh": false, "./app": false, "": false,
	} {
		require.Equal(t, want, isInteractiveShell(strings.Split(command, " ")), command)
	}
}
