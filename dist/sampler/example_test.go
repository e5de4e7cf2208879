package sampler_test

import (
	"fmt"

	"github.com/lockstep/lockstep/dist/sampler"
)

func ExampleSampler_Indices() {
	s := sampler.Sampler{Len: 7, Batch: 3}
	for step := range s.StepsPerEpoch() {
		fmt.Println(s.Indices(step, 0, 2), s.Indices(step, 1, 2))
	}
	// Output:
	// [0 1] [2]
	// [3 4] [5]
	// [6] []
}
