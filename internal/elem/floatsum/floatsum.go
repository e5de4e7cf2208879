package floatsum

// An ISA is an instruction set.
type ISA struct {
	Name  string
	Width int // of a vector, in bytes
}

// A Type is that of the elements.
type Type int

// The types.
const (
	Float32 Type = iota
	Float64
	Half
	Brain
)

// Rows describe a sum of Count rows of Size bytes each, in order. Row i starts Stride×i
// bytes after Data, except that row OwnIndex starts at Own. The result goes to Dst, and to
// Dst2 unless that is nil. Either may be a row. Rows of 16-bit floats are whole vectors.
type Rows struct {
	Type                          Type
	Divisor                       int // of the sum, or 0 for none
	Dst, Dst2, Data, Own          *byte
	Size, Stride, Count, OwnIndex int
}

// A Pair describes a sum of Own and Shared, with the result in both. Unless Buffer is nil,
// Out gets what was in Buffer, and Buffer gets In. All are Size bytes, in whole vectors.
type Pair struct {
	Type                         Type
	Divisor                      int // of the sum, or 0 for none
	Own, Shared, Buffer, Out, In *byte
	Size                         int
}
