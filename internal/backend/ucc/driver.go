package ucc

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// oldestDriver is the first NVIDIA driver on which UCC can use device memory.
const oldestDriver = "470.42.01"

// CheckDriver refuses a version of NVIDIA's driver that is too old for UCC.
func CheckDriver(version string) error {
	older, err := isOlder(version, oldestDriver)
	if err != nil {
		return fmt.Errorf("backend ucc cannot tell whether the NVIDIA driver is %s or later: %w", oldestDriver, err)
	}
	if older {
		return fmt.Errorf("backend ucc needs NVIDIA driver %s or later for device memory, and this is %s; "+
			"update the driver, or use backend nccl", oldestDriver, version)
	}
	return nil
}

// CheckInstalledDriver is CheckDriver for this machine. Where the kernel does not
// tell the version, as under WSL, it refuses nothing.
func CheckInstalledDriver() error {
	text, _ := os.ReadFile("/proc/driver/nvidia/version")
	if version := driverVersion(string(text)); version != "" {
		return CheckDriver(version)
	}
	return nil
}

var versionInProc = regexp.MustCompile(`^NVRM version:.*? (\d+(?:\.\d+)+)\s`)

func driverVersion(procText string) string {
	if match := versionInProc.FindStringSubmatch(procText); match != nil {
		return match[1]
	}
	return ""
}

// isOlder compares two versions number by number. A missing number is 0.
func isOlder(version, than string) (bool, error) {
	var numbers [2][4]uint64
	for i, text := range []string{version, than} {
		for j, field := range strings.Split(strings.TrimSpace(text), ".") {
			n, err := strconv.ParseUint(field, 10, 32)
			if err != nil || j >= len(numbers[i]) {
				return false, fmt.Errorf("%q is not a version", text)
			}
			numbers[i][j] = n
		}
	}
	return slices.Compare(numbers[0][:], numbers[1][:]) < 0, nil
}
