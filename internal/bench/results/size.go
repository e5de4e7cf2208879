package results

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxSize = 1 << 50

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?$`)

// ParseSize reads a number of bytes. As in nccl-tests, every unit is a power of 1024.
func ParseSize(text string) (int, error) {
	m := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, fmt.Errorf("%q is no size; write it as 8, 4k, 64M or 1GiB", text)
	}
	size, _ := strconv.ParseFloat(m[1], 64) // the only error is a range, and gives +Inf
	if m[2] != "" {
		size *= float64(int(1) << (10 * (1 + strings.Index("kmgt", m[2]))))
	}
	switch {
	case size < 1:
		return 0, fmt.Errorf("%s is less than one byte", text)
	case size > maxSize:
		return 0, fmt.Errorf("%s is more than any machine holds", text)
	}
	return int(size), nil
}

// FormatSize writes a number of bytes in the largest unit that divides it.
func FormatSize(size int) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strconv.Itoa(size) + " " + units[0]
}
