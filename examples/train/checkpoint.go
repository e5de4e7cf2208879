package main

import (
	"encoding/binary"
	"fmt"
	"io"
)

// A checkpoint is this header and then the weights as float32, all little-endian.
// Each layer has its matrix, one row for each input, and then its biases.
type checkpointHeader struct {
	Magic                   [8]byte
	Version                 uint32
	Epochs                  uint32 // finished
	Inputs, Hidden, Classes uint32
}

const checkpointVersion = 1

func writeCheckpoint(path string, m *model, epochs int) error {
	header := checkpointHeader{[8]byte([]byte("LOCKSTEP")), checkpointVersion, uint32(epochs), pixels, hidden, classes}
	err := replaceFile(path, func(w io.Writer) error {
		if err := binary.Write(w, binary.LittleEndian, header); err != nil {
			return err
		}
		return binary.Write(w, binary.LittleEndian, m.weights.all)
	})
	if err != nil {
		return fmt.Errorf("writing the checkpoint: %w; choose another place with -checkpoint", err)
	}
	return nil
}
