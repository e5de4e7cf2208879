package exactgob

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"reflect"
	"slices"
)

// Encode returns value's encoding, which is never empty.
func Encode[T any](value T) ([]byte, error) { return encode(reflect.ValueOf(&value).Elem()) }

func encode(v reflect.Value) ([]byte, error) {
	warnOfSkippedFields(v.Type())
	if isExact(v, 0) {
		var out bytes.Buffer
		err := gob.NewEncoder(&out).EncodeValue(addressOf(v))
		return out.Bytes(), err
	}
	s := newSplitter()
	s.split(v, 0)
	return s.encode()
}

// addressOf returns a pointer to v, or to a copy if v has no address. Through a pointer,
// gob keeps an interface an interface and finds methods with pointer receivers.
func addressOf(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v.Addr()
	}
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	return p
}

// A splitter takes a value apart. It keeps the first error, and then does nothing more.
type splitter struct {
	outline
	parts               []reflect.Value
	structs, registered map[reflect.Type]int // their numbers
	path                map[reference]bool   // what leads to the current value, below the depth deep
	err                 error
}

func newSplitter() *splitter {
	return &splitter{structs: map[reflect.Type]int{}, registered: map[reflect.Type]int{}, path: map[reference]bool{}}
}

func (s *splitter) encode() ([]byte, error) {
	if s.err != nil {
		return nil, s.err
	}
	out := bytes.NewBuffer([]byte{splitMark})
	encoder := gob.NewEncoder(out)
	if err := encoder.Encode(&s.outline); err != nil {
		return nil, err
	}
	for _, part := range s.parts {
		if err := encoder.EncodeValue(addressOf(part)); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

// A reference identifies what a pointer, slice or map refers to.
type reference struct {
	t       reflect.Type
	address uintptr
	length  int
}

func (s *splitter) add(steps ...int) { s.Steps = append(s.Steps, steps...) }

func (s *splitter) split(v reflect.Value, depth int) { s.follow(v, 0, depth) }

// follow splits v, to which the given number of pointers have led.
func (s *splitter) follow(v reflect.Value, pointers, depth int) {
	if s.err != nil {
		return
	}
	if isNil(v) {
		s.add(zeroForm, pointers)
		return
	}
	kind, info := v.Kind(), infoOf(v.Type())
	collection := kind == reflect.Slice || kind == reflect.Map
	if info.exact || collection && isExact(v, 0) {
		s.add(wholeForm)
		s.parts = append(s.parts, v)
		return
	}
	if depth > deep && (collection || kind == reflect.Pointer) {
		defer delete(s.path, s.enter(v))
	}
	switch kind {
	case reflect.Pointer:
		s.follow(v.Elem(), pointers+1, depth+1)
	case reflect.Interface:
		warnOfSkippedFields(v.Elem().Type())
		s.add(interfaceForm)
		s.addType(v.Elem().Type(), v.Elem())
		s.split(v.Elem(), depth+1)
	case reflect.Slice:
		s.splitElements(sliceForm, v, depth+1)
	case reflect.Array:
		s.splitElements(arrayForm, v, depth+1)
	case reflect.Map:
		s.add(mapForm, v.Len())
		for entries := v.MapRange(); entries.Next(); {
			s.split(entries.Key(), depth+1)
			s.split(entries.Value(), depth+1)
		}
	default:
		s.splitFields(v, info, depth+1)
	}
}

// enter puts v on the path. On a cycle gob would overflow the stack.
func (s *splitter) enter(v reflect.Value) reference {
	r := reference{t: v.Type(), address: v.Pointer()}
	if v.Kind() == reflect.Slice {
		r.length = v.Len()
	}
	if s.path[r] {
		s.err = fmt.Errorf("a %v in it refers to itself; replace such a reference by an index", v.Type())
	}
	s.path[r] = true
	return r
}

func (s *splitter) splitElements(form int, v reflect.Value, depth int) {
	s.add(form, v.Len())
	for i := range v.Len() {
		s.split(v.Index(i), depth)
	}
}

func (s *splitter) splitFields(v reflect.Value, info *typeInfo, depth int) {
	number, known := s.structs[v.Type()]
	if !known {
		var names []string
		for _, i := range info.fields {
			names = append(names, v.Type().Field(i).Name)
		}
		number = len(s.Structs)
		s.structs[v.Type()], s.Structs = number, append(s.Structs, names)
	}
	s.add(structForm, number)
	for _, i := range info.fields {
		field := v.Field(i)
		if infoOf(field.Type()).custom && field.IsZero() {
			s.add(zeroForm, 0) // as in gob, its method need not cope with that
		} else {
			s.split(field, depth)
		}
	}
}

// addType describes t, the type of the value v in an interface. v may be invalid.
func (s *splitter) addType(t reflect.Type, v reflect.Value) {
	switch kind := t.Kind(); {
	case slices.Contains(basicTypes, t):
		s.add(basicType, slices.Index(basicTypes, t))
	case kind == reflect.Pointer && t.Name() == "":
		s.add(pointerType)
		s.addType(t.Elem(), reflect.Indirect(v))
	case !madeOfBasicTypes(t):
		s.addRegisteredType(t, v)
	case kind == reflect.Slice:
		s.add(sliceType)
		s.addType(t.Elem(), reflect.Value{})
	default:
		s.add(mapType)
		s.addType(t.Key(), reflect.Value{})
		s.addType(t.Elem(), reflect.Value{})
	}
}

// addRegisteredType names a type by a sample, since only a value can reach gob's registry.
func (s *splitter) addRegisteredType(t reflect.Type, v reflect.Value) {
	number, known := s.registered[t]
	if !known {
		number = len(s.registered)
		s.registered[t] = number
		if !v.IsValid() {
			v = reflect.Zero(t)
		}
		sample := reflect.New(t)
		s.fillSample(sample.Elem(), v, 0)
		boxed := sample.Interface()
		s.parts = append(s.parts, reflect.ValueOf(&boxed).Elem())
	}
	s.add(registeredType, number)
}

// fillSample copies from v only what gob cannot do without.
func (s *splitter) fillSample(sample, v reflect.Value, pointers int) {
	switch info := infoOf(v.Type()); {
	case s.err != nil:
	case info.custom:
		sample.Set(v)
	case pointers > maxPointers:
		s.err = fmt.Errorf("in an interface gob cannot carry a %v, which has an array of pointers to its own type; use a slice", v.Type())
	case v.Kind() == reflect.Pointer:
		sample.Set(reflect.New(v.Type().Elem()))
		if v.IsNil() {
			v = sample
		}
		s.fillSample(sample.Elem(), v.Elem(), pointers+1)
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			s.fillSample(sample.Index(i), v.Index(i), pointers)
		}
	default:
		for _, i := range info.fields {
			if v.Field(i).Kind() != reflect.Pointer {
				s.fillSample(sample.Field(i), v.Field(i), pointers)
			}
		}
	}
}
