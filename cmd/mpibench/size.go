package main

import "fmt"

const maxSizes = 100_000

// sizeRange goes from first to last by a step or, if that is 0, by a factor.
func sizeRange(first, last, step, factor int) (sizes []int, err error) {
	switch {
	case first > last:
		return nil, fmt.Errorf("-b (%d bytes) is larger than -e (%d bytes); swap them", first, last)
	case step > 0 && (last-first)/step >= maxSizes:
		return nil, fmt.Errorf("-i %d gives more than %d sizes; choose a larger step", step, maxSizes)
	case step > 0:
		factor = 1
	case factor < 2:
		return nil, fmt.Errorf("-f is %d; the factor must be at least 2", factor)
	}
	for size := first; ; size = size*factor + step {
		sizes = append(sizes, size)
		if size > (last-step)/factor {
			return sizes, nil
		}
	}
}
