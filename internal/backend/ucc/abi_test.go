//go:build cgo && linux

package ucc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestABIMatchesTheRealHeader(t *testing.T) {
	include := filepath.Join(testjob.UCCPrefix(t), "include")
	ours, err := os.ReadFile("abi.h")
	require.NoError(t, err)

	var source strings.Builder
	source.WriteString("#include <ucc/api/ucc.h>\n#include \"abi.h\"\n")
	check := func(format string, args ...any) {
		condition := fmt.Sprintf(format, args...)
		fmt.Fprintf(&source, "_Static_assert(%s, %q);\n", condition, condition)
	}
	constants := regexp.MustCompile(`ABI_(\w+) =`).FindAllStringSubmatch(string(ours), -1)
	require.NotEmpty(t, constants)
	for _, name := range constants {
		check("(long)ABI_%s == (long)UCC_%[1]s", name[1])
	}

	fields := map[string]string{
		"lib_params":         "mask thread_mode",
		"context_params":     "mask",
		"oob_coll":           "allgather req_test req_free coll_info n_oob_eps oob_ep",
		"team_params":        "mask oob id",
		"coll_buffer_info":   "buffer count datatype mem_type",
		"coll_buffer_info_v": "buffer counts displacements datatype mem_type",
		"coll_args": "mask coll_type src.info src.info_v dst.info dst.info_v flags root tag " +
			"active_set.start active_set.stride active_set.size",
		"coll_req": "status",
	}
	for _, name := range regexp.MustCompile(`(?m)^struct abi_(\w+) \{`).FindAllStringSubmatch(string(ours), -1) {
		require.Contains(t, fields, name[1])
		check("sizeof(struct abi_%s) >= sizeof(ucc_%[1]s_t)", name[1])
		for field := range strings.FieldsSeq(fields[name[1]]) {
			check("offsetof(struct abi_%s, %s) == offsetof(ucc_%[1]s_t, %[2]s)", name[1], field)
			check("sizeof(((struct abi_%s *)0)->%s) == sizeof(((ucc_%[1]s_t *)0)->%[2]s)", name[1], field)
		}
	}

	compiler := exec.CommandContext(t.Context(), "gcc", "-fsyntax-only", "-I.", "-I"+include, "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source.String())
	out, err := compiler.CombinedOutput()
	require.NoError(t, err, string(out))
}
