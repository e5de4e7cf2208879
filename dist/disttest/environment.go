package disttest

import (
	"os"
	"slices"
	"strings"
)

// setenv applies "key=value" entries. A bare key is removed.
func setenv(entries ...string) {
	for _, entry := range entries {
		// Neither call fails on what came from the environment or from this package.
		if key, value, ok := strings.Cut(entry, "="); ok {
			_ = os.Setenv(key, value)
		} else {
			_ = os.Unsetenv(key)
		}
	}
}

// restoreEnv makes the environment what it was, and touches only what differs.
func restoreEnv(saved []string) {
	now := os.Environ()
	for _, entry := range now {
		key, _, _ := strings.Cut(entry, "=")
		if !slices.ContainsFunc(saved, func(old string) bool { return strings.HasPrefix(old, key+"=") }) {
			setenv(key)
		}
	}
	for _, entry := range saved {
		if !slices.Contains(now, entry) {
			setenv(entry)
		}
	}
}

// libraryDefaults returns the variables that a backend needs in a test.
func libraryDefaults(backend string) []string {
	switch {
	case backend != "ucc" || os.Getenv("UCX_TLS") != "":
		return nil
	case gpus() > 0:
		return []string{"UCX_TLS=tcp,cuda_copy"}
	}
	return []string{"UCX_TLS=tcp"} // the one transport that works in every container
}
