package checkpoint_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
)

func ExampleTensors() {
	weights := []float32{1, 2, 3, 4, 5, 6}
	state := checkpoint.Tensors{"layer.weight": {Shape: []int{2, 3}, Data: dist.Slice(weights)}}

	var file bytes.Buffer
	if _, err := state.WriteTo(&file); err != nil {
		log.Fatal(err)
	}
	clear(weights)
	if _, err := state.ReadFrom(&file); err != nil {
		log.Fatal(err)
	}
	fmt.Println(weights)
	// Output: [1 2 3 4 5 6]
}
