package ucc

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckDriver(t *testing.T) {
	// As text, 470.103 and 1000 would be too old, and 470.9 and 96 new enough.
	for _, version := range []string{"470.42.01", "470.42.1", "470.43", "470.103.01", "570.86.15\n", "1000.1"} {
		require.NoError(t, CheckDriver(version), version)
	}
	for _, version := range []string{"470.42", "470.42.00", "470.9.99", "460.106.00", "96.43.23"} {
		require.ErrorContains(t, CheckDriver(version), "needs NVIDIA driver 470.42.01 or later for device memory, and this is "+version)
	}
	for _, version := range []string{"", "470.", "-1", "r535", "1.2.3.4.5", "99999999999"} {
		require.ErrorContains(t, CheckDriver(version), "is not a version", version)
	}
}

var procTexts = map[string]string{
	"NVRM version: NVIDIA UNIX x86_64 Kernel Module  470.42.01  Tue Jun 15 21:26:37 UTC 2021\nGCC version:  gcc version 9.3.0 \n": "470.42.01",
	"NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  550.54.15  Release Build\n":                                        "550.54.15",
	"NVRM version: unknown\nGCC version:  gcc version 9.3.0 \n":                                                                   "",
	"": "",
}

func TestDriverVersion(t *testing.T) {
	for text, want := range procTexts {
		require.Equal(t, want, driverVersion(text))
	}
}

func FuzzDriverVersion(f *testing.F) {
	for text := range procTexts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, version := range []string{text, driverVersion(text)} {
			older, err := isOlder(version, oldestDriver)
			newer, _ := isOlder(oldestDriver, version)
			require.False(t, older && newer)
			require.Equal(t, older || err != nil, CheckDriver(version) != nil)
		}
	})
}
