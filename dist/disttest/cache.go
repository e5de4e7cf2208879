package disttest

import (
	"os"
	"path/filepath"
	"strings"
)

// "go test" reuses a result until a variable or a file that the test looked at has
// changed. It sees only what its own child looks at, and only while tests run.

// showLauncher keeps a result from being reused under another launcher or rank.
func showLauncher() {
	for _, name := range []string{
		"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "MASTER_PORT", "PMIX_NAMESPACE", "PMIX_RANK", "PMI_RANK", "PMI_SIZE",
		"OMPI_COMM_WORLD_SIZE", "PALS_APID", "SLURM_JOB_ID", "SLURM_STEP_ID",
	} {
		_ = os.Getenv(name)
	}
}

// showInputs looks at all that a rank looked at, according to its -test.testlogfile.
func showInputs(log string) {
	text, _ := os.ReadFile(log) // a rank that crashed has left none, and a failure is not reused
	dir := startDir
	for line := range strings.Lines(string(text)) {
		operation, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		path := name
		if !filepath.IsAbs(name) {
			path = filepath.Join(dir, name)
		}
		switch operation {
		case "getenv":
			_ = os.Getenv(name)
		case "chdir":
			dir = path
		case "open", "stat":
			// A file counts by its size and time, for which Stat will do, and a folder by its entries.
			if info, err := os.Stat(path); err == nil && operation == "open" && info.IsDir() {
				_, _ = os.ReadDir(path)
			}
		}
	}
}
