package mpi

// ReadAt is [ReadAt] into the elements of buf that d picks, up to 2 GiB. Like the other methods for
// files, it goes through a copy of them.
func (d *Datatype[T]) ReadAt(f *File, buf []T, offset int64) (int, error) {
	k, file := beginFile[T](f, "Datatype.ReadAt")
	return d.read(&k, f, file, mpiFileReadAt, buf, offset)
}

// ReadAtAll is [ReadAtAll] into the elements of buf that d picks.
func (d *Datatype[T]) ReadAtAll(f *File, buf []T, offset int64) (int, error) {
	k, file := beginFile[T](f, "Datatype.ReadAtAll")
	defer k.reserve().release()
	return d.read(&k, f, file, mpiFileReadAtAll, buf, offset)
}

func (d *Datatype[T]) read(k *call, f *File, file arg, how *function, buf []T, offset int64) (int, error) {
	d.arg(k)
	into := d.part(k, "dst", buf)
	packed := k.packed(into) // what lies beyond the end of the file stays as it is
	n, err := k.read(f, file, how, packed, offset)
	if k.failed() {
		return 0, err
	}
	k.unpack(into, packed)
	if k.failed() {
		return 0, k.end()
	}
	return n, err
}

// WriteAt is [WriteAt] for the elements of data that d picks, up to 2 GiB.
func (d *Datatype[T]) WriteAt(f *File, data []T, offset int64) error {
	k, file := beginFile[T](f, "Datatype.WriteAt")
	d.arg(&k)
	return k.write(f, file, mpiFileWriteAt, k.packed(d.part(&k, "src", data)), offset)
}

// WriteAtAll is [WriteAtAll] for the elements of data that d picks, such as an array less its halo.
func (d *Datatype[T]) WriteAtAll(f *File, data []T, offset int64) error {
	k, file := beginFile[T](f, "Datatype.WriteAtAll")
	defer k.reserve().release()
	d.arg(&k)
	return k.write(f, file, mpiFileWriteAtAll, k.packed(d.part(&k, "src", data)), offset)
}
