package mpi

import (
	"encoding/binary"
	"math"
	"reflect"
)

var mpiUnpack = declare("MPI_Unpack")

// Pack copies the elements of src that d picks to dst, which has [Datatype.Len] elements and
// at most 2 GiB.
//
// It is MPI_Pack.
func (d *Datatype[T]) Pack(dst, src []T) error {
	k := beginLocal[T]("Pack")
	d.arg(&k)
	k.length("dst", memory(dst), d.Len(), "as many as the datatype picks")
	k.apart(memory(dst), memory(src), "pass separate slices")
	k.pack(memory(dst), d.part(&k, "src", src))
	return k.end()
}

// Unpack is the inverse of [Datatype.Pack]: it copies src to the elements of dst that d picks.
//
// It is MPI_Unpack.
func (d *Datatype[T]) Unpack(dst, src []T) error {
	k := beginLocal[T]("Unpack")
	d.arg(&k)
	k.length("src", memory(src), d.Len(), "as many as the datatype picks")
	k.apart(memory(dst), memory(src), "pass separate slices")
	k.unpack(d.part(&k, "dst", dst), memory(src))
	return k.end()
}

// PackExternal returns the elements of src that d picks in the format external32, which every MPI
// reads on every machine: big-endian, with no padding. T and its fields must have sizes of their own,
// so use int64 and not int.
//
// It stands for MPI_Pack_external.
func (d *Datatype[T]) PackExternal(src []T) ([]byte, error) {
	picked := make([]T, d.Len())
	if err := d.Pack(picked, src); err != nil {
		return nil, err
	}
	data, err := binary.Append(nil, binary.BigEndian, picked)
	return data, named("PackExternal", err)
}

// UnpackExternal is the inverse of [Datatype.PackExternal]. The fields of T must be exported.
//
// It stands for MPI_Unpack_external.
func (d *Datatype[T]) UnpackExternal(dst []T, data []byte) error {
	k := beginLocal[T]("UnpackExternal")
	d.arg(&k)
	picked := make([]T, d.Len())
	switch size := binary.Size(picked); {
	case size < 0 || hasUnexportedField(reflect.TypeFor[T]()):
		k.failf("external32 has no %v; use types of a fixed size, such as int64, and export all fields", reflect.TypeFor[T]())
	case size != len(data):
		k.failf("there are %d bytes, and the datatype's elements take %d", len(data), size)
	default:
		_, err := binary.Decode(data, binary.BigEndian, picked)
		k.check(err)
	}
	if err := k.end(); err != nil {
		return err
	}
	return d.Unpack(dst, picked)
}

// hasUnexportedField finds what package binary would panic on.
func hasUnexportedField(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return hasUnexportedField(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Name != "_" && (!field.IsExported() || hasUnexportedField(field.Type)) {
				return true
			}
		}
	}
	return false
}

func (k *call) packable(p part) bool {
	if p.size > math.MaxInt32 {
		k.failf("the datatype picks %d bytes, and this call takes 2 GiB; use several smaller ones", p.size)
	}
	return !k.failed() && p.size > 0
}

func (k *call) pack(dst []byte, src part) {
	var position int32
	if k.packable(src) {
		k.do(mpiPack, in(src.buf), src.count, src.datatype, out(dst), word(len(dst)), ref(&position), commSelf.arg())
		k.finishCopy(dst, src.buf, position, src.size)
	}
}

func (k *call) unpack(dst part, src []byte) {
	var position int32
	if k.packable(dst) {
		k.do(mpiUnpack, in(src), word(len(src)), ref(&position), out(dst.buf), dst.count, dst.datatype, commSelf.arg())
		k.finishCopy(dst.buf, src, position, dst.size)
	}
}

// finishCopy makes up for MPICH 4.0, which may stop early, with no error, if a derived datatype is
// contiguous. Whether it does depends on the datatypes that were freed before.
func (k *call) finishCopy(dst, src []byte, position int32, size int) {
	if k.failed() || int(position) == size {
		return
	}
	if len(dst) != len(src) {
		k.failf("%s copied %d of the datatype's %d bytes", libraryName(), position, size)
		return
	}
	copy(dst, src)
}

// packed returns a copy of what p picks.
func (k *call) packed(p part) []byte {
	if !k.packable(p) {
		return nil
	}
	b := make([]byte, p.size)
	k.pack(b, p)
	return b
}
