package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	side    = 28
	pixels  = side * side
	classes = 10
)

var classNames = [classes]string{"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"}

// A dataset is greyscale images with a class each.
type dataset struct{ images, labels []byte }

func (d dataset) len() int        { return len(d.labels) }
func (d dataset) label(i int) int { return int(d.labels[i]) }

// image writes example i's pixels to dst, scaled to run from 0 to 1.
func (d dataset) image(dst []float32, i int) {
	for j, grey := range d.images[i*pixels:][:pixels] {
		dst[j] = float32(grey) * (1.0 / 255)
	}
}

// load reads the part of the data set whose files start with name.
func load(folder, cache, name string) (d dataset, err error) {
	if d.images, err = loadIDX(folder, cache, name+"-images-idx3-ubyte", side, side); err != nil {
		return d, err
	}
	if d.labels, err = loadIDX(folder, cache, name+"-labels-idx1-ubyte"); err != nil {
		return d, err
	}
	switch {
	case len(d.images) != pixels*d.len():
		return d, fmt.Errorf("the %s files in %s hold %d images but %d labels; get them again", name, folder, len(d.images)/pixels, d.len())
	case slices.Max(d.labels) >= classes:
		return d, fmt.Errorf("the %s labels in %s include %d, but Fashion-MNIST has classes 0 to %d", name, folder, slices.Max(d.labels), classes-1)
	}
	return d, nil
}

func loadIDX(folder, cache, name string, shape ...int) ([]byte, error) {
	path, err := unpacked(folder, cache, name)
	if err != nil {
		return nil, err
	}
	file, err := mapFile(path)
	if err != nil {
		return nil, err
	}
	items, err := parseIDX(file, shape...)
	if err != nil {
		return nil, fmt.Errorf("%s, from %s: %w; delete it, and check -data", path, folder, err)
	}
	return items, nil
}

// parseIDX returns the bytes of the items in an IDX file, of which there must be at
// least one, each of the given shape. The file starts with big-endian 32-bit words:
// a code for the type and rank, the number of items, and the shape.
func parseIDX(file []byte, shape ...int) ([]byte, error) {
	const unsignedBytes = 0x800
	headerSize := 4 * (2 + len(shape))
	word := func(i int) int { return int(binary.BigEndian.Uint32(file[4*i:])) }
	if len(file) < headerSize || word(0) != unsignedBytes+1+len(shape) {
		return nil, errors.New("this is not the expected kind of IDX file")
	}
	size := word(1)
	for i, want := range shape {
		if word(2+i) != want {
			return nil, fmt.Errorf("its items do not have the shape %v", shape)
		}
		size *= want
	}
	if items := file[headerSize:]; size == 0 || len(items) != size {
		return nil, fmt.Errorf("it announces %d items, %d bytes, and holds %d bytes", word(1), size, len(items))
	}
	return file[headerSize:], nil
}
