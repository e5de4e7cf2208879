// Package checkpoint writes named slices as a safetensors file, and reads them back.
// Python's package safetensors opens what it writes, and the reverse.
//
// [Tensors] is an elastic.State.
package checkpoint
