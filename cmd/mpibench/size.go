package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	elementSize = 4 // float32
	maxSize     = 1 << 50
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?$`)

// parseSize reads a number of bytes, and rounds it down to whole elements. As in
// nccl-tests, every unit is a power of 1024.
func parseSize(text string) (int, error) {
	m := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, fmt.Errorf("%q is no size; write it as 8, 4k, 64M or 1GiB", text)
	}
	size, _ := strconv.ParseFloat(m[1], 64) // the only error is a range, and gives +Inf
	if m[2] != "" {
		size *= float64(int(1) << (10 * (1 + strings.Index("kmgt", m[2]))))
	}
	switch {
	case size < elementSize:
		return 0, fmt.Errorf("%s is less than one float32; the smallest size is %d", text, elementSize)
	case size > maxSize:
		return 0, fmt.Errorf("%s is more than any machine holds", text)
	}
	return int(size) / elementSize * elementSize, nil
}
