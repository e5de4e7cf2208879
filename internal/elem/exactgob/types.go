package exactgob

import (
	"encoding"
	"encoding/gob"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// basicTypes need no gob.Register, and nor do pointers, slices and maps that are made of them.
var basicTypes = []reflect.Type{
	reflect.TypeFor[any](), reflect.TypeFor[bool](), reflect.TypeFor[string](),
	reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint](), reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[uintptr](), reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[complex64](), reflect.TypeFor[complex128](),
}

func madeOfBasicTypes(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case t.Name() != "":
	case kind == reflect.Pointer, kind == reflect.Slice:
		return madeOfBasicTypes(t.Elem())
	case kind == reflect.Map:
		return madeOfBasicTypes(t.Key()) && madeOfBasicTypes(t.Elem())
	}
	return slices.Contains(basicTypes, t)
}

// A typeInfo says how gob treats a type.
type typeInfo struct {
	custom     bool  // it has a method that encodes it
	exact      bool  // gob carries every value exactly, except as a struct's field
	registered bool  // gob registers it by itself
	fields     []int // of a struct: those that gob sends
	skipped    []string
	checked    sync.Once // for skipped fields, in it and in the types that it is made of
	warned     sync.Once
}

var typeInfos sync.Map

func infoOf(t reflect.Type) *typeInfo {
	info, known := typeInfos.Load(t)
	if !known {
		info, _ = typeInfos.LoadOrStore(t, newTypeInfo(t))
	}
	return info.(*typeInfo)
}

func newTypeInfo(t reflect.Type) *typeInfo {
	info := &typeInfo{custom: encodesItself(t), exact: true}
	if info.custom {
		return info
	}
	element := t
	if t.Kind() == reflect.Slice && t.Name() == "" {
		element = t.Elem()
	}
	info.registered = element.Kind() != reflect.Interface && slices.Contains(basicTypes, element)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		info.exact = false
	case reflect.Array:
		info.exact = infoOf(t.Elem()).exact
	case reflect.Struct:
		info.listFields(t)
	}
	return info
}

func encodesItself(t reflect.Type) bool {
	if t.Kind() != reflect.Interface {
		t = reflect.PointerTo(t) // which for a pointer has no methods: its target decides
	}
	return t.Implements(reflect.TypeFor[gob.GobEncoder]()) || t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
}

func (info *typeInfo) listFields(t reflect.Type) {
	for i := range t.NumField() {
		f := t.Field(i)
		kind := target(f.Type).Kind()
		switch {
		case f.IsExported() && kind != reflect.Chan && kind != reflect.Func:
			info.fields = append(info.fields, i)
			hasSignedZero := reflect.Float32 <= kind && kind <= reflect.Complex128
			info.exact = info.exact && infoOf(f.Type).exact && !hasSignedZero
		case f.Name != "_" && f.Type.Size() > 0:
			info.skipped = append(info.skipped, f.Name)
		}
	}
}

// maxPointers ends the search for the target of a type such as "type P *P".
const maxPointers = 100

// target returns the type at the end of t's pointers.
func target(t reflect.Type) reflect.Type {
	for i := 0; i < maxPointers && t.Kind() == reflect.Pointer; i++ {
		t = t.Elem()
	}
	return t
}

// warnOfSkippedFields warns once of each struct type in t that has fields which do not travel.
func warnOfSkippedFields(t reflect.Type) {
	infoOf(t).checked.Do(func() { warnWithin(t, map[reflect.Type]bool{}) })
}

func warnWithin(t reflect.Type, seen map[reflect.Type]bool) {
	info := infoOf(t)
	if seen[t] || info.custom {
		return
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map:
		warnWithin(t.Key(), seen)
		warnWithin(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		warnWithin(t.Elem(), seen)
	}
	for _, i := range info.fields {
		warnWithin(t.Field(i).Type, seen)
	}
	if info.skipped != nil && info.fields != nil { // with no field to send, gob returns an error
		info.warned.Do(func() {
			slog.Warn(fmt.Sprintf("lockstep: other ranks get a %v without its fields %s, because gob skips unexported fields, channels and functions; "+
				"export them, or give the type GobEncode and GobDecode methods", t, strings.Join(info.skipped, ", ")))
		})
	}
}
