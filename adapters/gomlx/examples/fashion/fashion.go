// Package fashion reads Fashion-MNIST (github.com/zalandoresearch/fashion-mnist) as tensors.
package fashion

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gomlx/gomlx/pkg/core/tensors"
)

const pixels = 28 * 28

// A Set is greyscale images with a class each.
type Set struct{ images, labels []byte }

// Load reads the part "train" or "t10k" from the .gz files in folder.
func Load(folder, part string) (Set, error) {
	const imageHeader, labelHeader = 16, 8
	images, err := unpack(filepath.Join(folder, part+"-images-idx3-ubyte.gz"))
	if err != nil {
		return Set{}, err
	}
	labels, err := unpack(filepath.Join(folder, part+"-labels-idx1-ubyte.gz"))
	if err != nil {
		return Set{}, err
	}
	if count := len(labels) - labelHeader; count < 1 || len(images) != imageHeader+count*pixels {
		return Set{}, fmt.Errorf("the %s files in %s do not hold one image of 28×28 for each label; get them again", part, folder)
	}
	return Set{images[imageHeader:], labels[labelHeader:]}, nil
}

func unpack(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; install Debian's dataset-fashion-mnist, or give -data", err)
	}
	defer file.Close() //nolint:errcheck // it was only read
	reader, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	data, err := io.ReadAll(reader)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Len returns the number of images.
func (s Set) Len() int { return len(s.labels) }

// Batch returns the images with the given indices, with pixels from 0 to 1, and their classes.
func (s Set) Batch(indices []int) (inputs, labels []*tensors.Tensor) {
	images, classes := make([]float32, 0, len(indices)*pixels), make([]int32, 0, len(indices))
	for _, i := range indices {
		for _, grey := range s.images[i*pixels:][:pixels] {
			images = append(images, float32(grey)/255)
		}
		classes = append(classes, int32(s.labels[i]))
	}
	return []*tensors.Tensor{tensors.FromFlatDataAndDimensions(images, len(indices), pixels)},
		[]*tensors.Tensor{tensors.FromFlatDataAndDimensions(classes, len(indices), 1)}
}

// All returns every image, and the classes.
func (s Set) All() (images, classes *tensors.Tensor) {
	indices := make([]int, s.Len())
	for i := range indices {
		indices[i] = i
	}
	inputs, labels := s.Batch(indices)
	return inputs[0], labels[0]
}
