package released

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// directReads returns where a package's files pass a LOCKSTEP_ name, as a literal or a
// constant, to os.Getenv or os.LookupEnv. The test rigs' own names do not count.
func directReads(files []*ast.File) (reads []token.Pos) {
	constants := map[string]string{}
	var calls []*ast.CallExpr
	for _, file := range files {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ValueSpec:
				for i, value := range node.Values {
					constants[node.Names[i].Name] = types.ExprString(value)
				}
			case *ast.CallExpr:
				if slices.Contains([]string{"os.Getenv", "os.LookupEnv"}, types.ExprString(node.Fun)) {
					calls = append(calls, node)
				}
			}
		}
	}
	for _, call := range calls {
		name := types.ExprString(call.Args[0])
		if value, isConstant := constants[name]; isConstant {
			name = value
		}
		if strings.HasPrefix(name, `"LOCKSTEP_`) && !strings.HasPrefix(name, `"LOCKSTEP_TEST_`) {
			reads = append(reads, call.Pos())
		}
	}
	return reads
}

func TestVariablesAreReadInOnePlace(t *testing.T) {
	positions := token.NewFileSet()
	for _, dir := range goList(t, *root, "-f", "{{.Dir}}", "./...") {
		if strings.HasSuffix(dir, "/internal/settings/env") || strings.Contains(dir, "/internal/testing/") {
			continue
		}
		paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
		require.NoError(t, err)
		var files []*ast.File
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
				require.NoError(t, err)
				files = append(files, file)
			}
		}
		for _, read := range directReads(files) {
			t.Errorf("%v reads a LOCKSTEP_ variable itself; use internal/settings/env, which reads all in one way", positions.Position(read))
		}
	}
}

func TestDirectReadsAreFound(t *testing.T) {
	for call, want := range map[string]int{
		`os.Getenv("LOCKSTEP_SHM")`:      1,
		`os.LookupEnv(traceVariable)`:    1,
		`os.Getenv("RANK")`:              0,
		`os.Getenv("LOCKSTEP_TEST_UCC")`: 0,
	} {
		source := `package p; func f() { ` + call + ` }; const traceVariable = "LOCKSTEP_TRACE"`
		file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
		require.NoError(t, err)
		require.Len(t, directReads([]*ast.File{file}), want, call)
	}
}
