package testjob

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// GlooTag returns the build flag that links Gloo, if Gloo is installed.
func GlooTag(t testing.TB) string {
	t.Helper()
	check := exec.CommandContext(t.Context(), "g++", "-x", "c++", "-E", "-o", os.DevNull, "-")
	check.Stdin = strings.NewReader("#include <gloo/config.h>\n")
	if check.Run() != nil {
		Unavailable(t, "Gloo is not installed: apt install libgloo-dev g++")
	}
	return "-tags=gloo"
}

// UCCPrefix returns the folder in which UCC is installed.
func UCCPrefix(t testing.TB) string {
	t.Helper()
	prefix := os.Getenv("LOCKSTEP_TEST_UCC")
	if prefix == "" {
		Unavailable(t, "set LOCKSTEP_TEST_UCC to a conda prefix that has the package ucc")
	}
	return prefix
}

// UCCVariables returns the environment in which a rank finds UCC, and uses only TCP.
func UCCVariables(t testing.TB) []string {
	t.Helper()
	return []string{"LOCKSTEP_UCC_LIBRARY=" + filepath.Join(UCCPrefix(t), "lib", "libucc.so.1"), "UCX_TLS=tcp"}
}

// Torchrun returns the path of PyTorch's launcher.
func Torchrun(t testing.TB) string {
	t.Helper()
	prefix := os.Getenv("LOCKSTEP_TEST_TORCH")
	if prefix == "" {
		Unavailable(t, "set LOCKSTEP_TEST_TORCH to a conda prefix that has PyTorch")
	}
	return filepath.Join(prefix, "bin", "torchrun")
}
