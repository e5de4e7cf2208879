package exactgob

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// Decode returns the value that Encode was given. T may differ from its type as far as gob allows.
func Decode[T any](data []byte) (value T, err error) {
	err = decode(data, reflect.ValueOf(&value).Elem())
	return value, err
}

func decode(data []byte, v reflect.Value) error {
	if len(data) == 0 || data[0] != splitMark {
		return gob.NewDecoder(bytes.NewReader(data)).DecodeValue(v.Addr())
	}
	j := joiner{parts: gob.NewDecoder(bytes.NewReader(data[1:])), fields: map[layout][]int{}}
	j.err = j.parts.Decode(&j.outline)
	j.join(v)
	return j.err
}

// A joiner puts a split value together. It keeps the first error, and then does nothing more.
// Its methods take an invalid Value for one that the receiver's type has no field for.
type joiner struct {
	outline    // Steps has those that are left
	parts      *gob.Decoder
	registered []reflect.Type
	fields     map[layout][]int // the receiver's index for each of the sender's fields, or -1
	err        error
}

// A layout pairs an index into Structs with the type that receives it.
type layout struct {
	sent int
	t    reflect.Type
}

var errCorrupt = errors.New("its outline is corrupt; check that all ranks run the same build")

func (j *joiner) fail(err error) {
	if j.err == nil {
		j.err = err
	}
}

// next returns the next step, which must be below limit.
func (j *joiner) next(limit int) int {
	if len(j.Steps) == 0 || j.Steps[0] < 0 || j.Steps[0] >= limit {
		j.fail(errCorrupt)
	}
	if j.err != nil {
		return 0
	}
	step := j.Steps[0]
	j.Steps = j.Steps[1:]
	return step
}

// length returns a collection's length. Each element takes a step, which bounds it.
func (j *joiner) length() int { return j.next(len(j.Steps)) }

// join fills v, which is zero.
func (j *joiner) join(v reflect.Value) {
	form := j.next(interfaceForm + 1)
	if j.err != nil {
		return
	}
	switch form {
	case wholeForm:
		if v.IsValid() {
			v = v.Addr()
		}
		j.fail(j.parts.DecodeValue(v))
	case zeroForm:
		allocate(v, j.next(maxPointers))
	case structForm:
		j.joinFields(j.expect(v, reflect.Struct))
	case sliceForm:
		j.joinElements(j.expect(v, reflect.Slice))
	case arrayForm:
		j.joinElements(j.expect(v, reflect.Array))
	case mapForm:
		j.joinEntries(j.expect(v, reflect.Map))
	case interfaceForm:
		j.joinInterface(j.expect(v, reflect.Interface))
	}
}

// allocate makes up to the given number of v's pointers, and returns what they lead to.
func allocate(v reflect.Value, pointers int) reflect.Value {
	for ; pointers > 0 && v.Kind() == reflect.Pointer; pointers-- {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	return v
}

// expect returns the target of v's pointers, which must be of the given kind.
func (j *joiner) expect(v reflect.Value, kind reflect.Kind) reflect.Value {
	v = allocate(v, maxPointers)
	if v.IsValid() && (v.Kind() != kind || infoOf(v.Type()).custom) {
		j.fail(fmt.Errorf("type mismatch: the sender's %v does not fit %v", kind, v.Type()))
		return reflect.Value{}
	}
	return v
}

func (j *joiner) joinFields(v reflect.Value) {
	sent := j.next(len(j.Structs))
	if j.err != nil {
		return
	}
	if !v.IsValid() {
		j.skip(len(j.Structs[sent]))
		return
	}
	for _, i := range j.matchFields(layout{sent, v.Type()}) {
		if i < 0 {
			j.skip(1)
		} else {
			j.join(v.Field(i))
		}
	}
}

func (j *joiner) skip(values int) {
	for i := 0; i < values && j.err == nil; i++ {
		j.join(reflect.Value{})
	}
}

func (j *joiner) matchFields(l layout) []int {
	indices, known := j.fields[l]
	if known {
		return indices
	}
	own, matched := infoOf(l.t).fields, false
	for _, name := range j.Structs[l.sent] {
		i := slices.IndexFunc(own, func(i int) bool { return l.t.Field(i).Name == name })
		if i >= 0 {
			i, matched = own[i], true
		}
		indices = append(indices, i)
	}
	if !matched && l.t.NumField() > 0 {
		j.fail(fmt.Errorf("type mismatch: %v has none of the fields %v", l.t, j.Structs[l.sent]))
	}
	j.fields[l] = indices
	return indices
}

func (j *joiner) joinElements(v reflect.Value) {
	n := j.length()
	switch {
	case !v.IsValid():
		j.skip(n)
		return
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), n, n))
	case v.Len() != n:
		j.fail(fmt.Errorf("type mismatch: the sender's array of %d does not fit %v", n, v.Type()))
	}
	for i := 0; i < n && j.err == nil; i++ {
		j.join(v.Index(i))
	}
}

func (j *joiner) joinEntries(v reflect.Value) {
	n := j.length()
	if !v.IsValid() {
		j.skip(2 * n)
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), n))
	for range n {
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		j.join(key)
		j.join(element)
		if !key.Comparable() {
			j.fail(errCorrupt)
		}
		if j.err != nil {
			return
		}
		v.SetMapIndex(key, element)
	}
}

func (j *joiner) joinInterface(v reflect.Value) {
	t := j.nextType()
	switch {
	case j.err != nil:
	case !v.IsValid():
		j.skip(1)
	case !t.AssignableTo(v.Type()):
		j.fail(fmt.Errorf("type mismatch: %v does not implement %v", t, v.Type()))
	default:
		held := reflect.New(t).Elem()
		j.join(held)
		v.Set(held)
	}
}

// nextType returns a type even if it fails.
func (j *joiner) nextType() reflect.Type {
	switch j.next(registeredType + 1) {
	case pointerType:
		return reflect.PointerTo(j.nextType())
	case sliceType:
		return reflect.SliceOf(j.nextType())
	case mapType:
		key, element := j.nextType(), j.nextType()
		if !key.Comparable() {
			j.fail(errCorrupt)
			return key
		}
		return reflect.MapOf(key, element)
	case registeredType:
		return j.nextRegisteredType()
	}
	return basicTypes[j.next(len(basicTypes))]
}

func (j *joiner) nextRegisteredType() reflect.Type {
	number := j.next(len(j.registered) + 1)
	if number < len(j.registered) {
		return j.registered[number]
	}
	var sample any
	j.fail(j.parts.Decode(&sample))
	if sample == nil {
		j.fail(errCorrupt)
		return basicTypes[0]
	}
	j.registered = append(j.registered, target(reflect.TypeOf(sample)))
	return j.registered[number]
}
