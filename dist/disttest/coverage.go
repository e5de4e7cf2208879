package disttest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// mergeProfiles adds up coverage profiles, in the text form of -coverprofile.
func mergeProfiles(profiles []string) (string, error) {
	mode, counts := "", map[string]uint64{}
	for _, profile := range profiles {
		for line := range strings.Lines(profile) {
			line = strings.TrimSuffix(line, "\n")
			if strings.HasPrefix(line, "mode: ") {
				mode = line
				continue
			}
			cut := strings.LastIndexByte(line, ' ') + 1
			count, err := strconv.ParseUint(line[cut:], 10, 32)
			if err != nil || cut == 0 || mode == "" {
				return "", fmt.Errorf("%q is no line of a coverage profile", line)
			}
			counts[line[:cut]] = min(counts[line[:cut]]+count, 1<<32-1)
		}
	}
	var merged strings.Builder
	merged.WriteString(mode + "\n")
	for _, block := range slices.Sorted(maps.Keys(counts)) {
		if mode == "mode: set" {
			counts[block] = min(counts[block], 1)
		}
		fmt.Fprintf(&merged, "%s%d\n", block, counts[block])
	}
	return merged.String(), nil
}

// replaceFile lets several ranks write the same text to one path at once.
func replaceFile(path, text string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, []byte(text), 0o666)
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
