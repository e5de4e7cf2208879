package exactgob

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type (
	byValue   struct{ N *int }
	byPointer struct {
		List []string
		Pair [2]*int
	}
	listed struct{ Flag *bool } // only a slice of it is registered
	label  string
	tree   struct {
		Kids [2]*tree
		Name string
	}
)

func (byValue) String() string { return "byValue" }

// sealed encodes itself, and cannot encode its zero value.
type sealed struct{ text string }

func (s sealed) GobEncode() ([]byte, error) {
	if s.text == "" {
		return nil, errors.New("nothing is sealed")
	}
	return []byte(s.text), nil
}

func (s *sealed) GobDecode(data []byte) error {
	s.text = string(data)
	return nil
}

func init() {
	gob.Register(byValue{})
	gob.RegisterName("another name", &byPointer{})
	gob.Register([]listed{})
	gob.Register(label(""))
	gob.Register(sealed{})
	gob.Register(tree{})
}

func roundTrip[T any](t *testing.T, value T) T {
	t.Helper()
	return convert[T](t, value)
}

func convert[To, From any](t *testing.T, value From) To {
	t.Helper()
	data, err := Encode(value)
	require.NoError(t, err)
	got, err := Decode[To](data)
	require.NoError(t, err)
	return got
}

func arrives[T any](t *testing.T, value T) {
	t.Helper()
	got := roundTrip(t, value)
	require.True(t, reflect.DeepEqual(value, got), "sent %#v\ngot  %#v", value, got)
}

func TestWhatGobDropsArrives(t *testing.T) {
	arrives(t, struct {
		Seed    *int
		Shuffle *bool
	}{new(0), new(false)})
	arrives(t, (*int)(nil))
	arrives(t, new((*int)(nil)))
	arrives(t, any(nil))
	arrives(t, []byte{})
	arrives(t, map[string]int(nil))
	arrives(t, []*int{nil, new(0)})
	arrives(t, &tree{Kids: [2]*tree{nil, {Name: "right"}}})
	arrives(t, map[string]any{"a": map[string]any{"b": []any{nil, 0, []any{}, map[string]any(nil), []map[string]float64{{"c": 1}}}}})
	arrives(t, []any{byValue{}, &byValue{new(0)}, byPointer{}, &byPointer{List: []string{}}, (*byValue)(nil), []listed{{new(false)}}})
	arrives(t, []fmt.Stringer{byValue{}, nil, &byValue{}})
	arrives(t, struct {
		Zero, Set sealed
		Boxed     any
		Time      *time.Time
		Big       []*big.Int
	}{Set: sealed{"a"}, Boxed: &sealed{"b"}, Time: &time.Time{}, Big: []*big.Int{nil, big.NewInt(7)}})

	minusZero := math.Copysign(0, -1)
	type signs struct {
		F float32
		P *float64
		C complex128
	}
	for _, sent := range []signs{{F: float32(minusZero)}, {P: &minusZero}, {C: complex(0, minusZero)}} {
		got := roundTrip(t, sent)
		require.Equal(t, fmt.Sprint(sent.F, sent.C), fmt.Sprint(got.F, got.C))
		require.Equal(t, sent.P != nil, got.P != nil && math.Signbit(*got.P))
	}
	for key, element := range roundTrip(t, map[float64][]int{math.NaN(): {}}) {
		require.True(t, math.IsNaN(key) && element != nil)
	}
}

// randomType and randomValue make the cases of a property test, with many zeros and nils.
func randomType(r *rand.Rand, depth int) reflect.Type {
	leaves := []reflect.Type{
		reflect.TypeFor[int](), reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[uint8](),
		reflect.TypeFor[float64](), reflect.TypeFor[label](), reflect.TypeFor[any](),
	}
	switch choice := r.IntN(7); {
	case depth == 0 || choice == 0:
		return leaves[r.IntN(len(leaves))]
	case choice == 1:
		return reflect.PointerTo(randomType(r, depth-1))
	case choice == 2:
		return reflect.SliceOf(randomType(r, depth-1))
	case choice == 3:
		return reflect.ArrayOf(r.IntN(3), randomType(r, depth-1))
	case choice == 4:
		return reflect.MapOf(leaves[r.IntN(3)], randomType(r, depth-1))
	}
	fields := make([]reflect.StructField, 1+r.IntN(3))
	for i := range fields {
		fields[i] = reflect.StructField{Name: string(rune('A' + i)), Type: randomType(r, depth-1)}
	}
	return reflect.StructOf(fields)
}

var boxed = []reflect.Type{
	reflect.TypeFor[int](), reflect.TypeFor[*int](), reflect.TypeFor[[]string](), reflect.TypeFor[[]any](), reflect.TypeFor[map[string]any](),
	reflect.TypeFor[byValue](), reflect.TypeFor[*byValue](), reflect.TypeFor[byPointer](), reflect.TypeFor[[]listed](), reflect.TypeFor[label](),
}

func randomValue(r *rand.Rand, t reflect.Type) reflect.Value {
	v := reflect.New(t).Elem()
	if r.IntN(4) == 0 {
		return v
	}
	switch t.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(strings.Repeat("x", r.IntN(3)))
	case reflect.Pointer:
		v.Set(randomValue(r, t.Elem()).Addr())
	case reflect.Interface:
		v.Set(randomValue(r, boxed[r.IntN(len(boxed))]))
	case reflect.Slice, reflect.Array:
		if n := r.IntN(3); t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for i := range v.Len() {
			v.Index(i).Set(randomValue(r, t.Elem()))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range r.IntN(3) {
			v.SetMapIndex(randomValue(r, t.Key()), randomValue(r, t.Elem()))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			v.Field(i).Set(randomValue(r, t.Field(i).Type))
		}
	default:
		v.Set(reflect.ValueOf(r.IntN(3)).Convert(t))
	}
	return v
}

func TestRandomValuesArrive(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	split := 0
	const cases = 3000
	for range cases {
		sent := randomValue(r, randomType(r, 4))
		data, err := encode(sent)
		require.NoError(t, err, "%#v", sent)
		got := reflect.New(sent.Type()).Elem()
		require.NoError(t, decode(data, got), "%#v", sent)
		require.True(t, reflect.DeepEqual(sent.Interface(), got.Interface()), "sent %#v\ngot  %#v", sent, got)
		if data[0] == splitMark {
			split++
		}
	}
	require.InDelta(t, cases/2, split, cases/3, "both ways must be well tried")
}

func TestAValueThatGobCarriesIsPlainGob(t *testing.T) {
	sent := map[string][]byValue{"a": {{new(1)}, {}}}
	data, err := Encode(sent)
	require.NoError(t, err)
	var got map[string][]byValue
	require.NoError(t, gob.NewDecoder(bytes.NewReader(data)).Decode(&got))
	require.Equal(t, sent, got)
}

func TestTypesMayDifferAsInGob(t *testing.T) {
	type sender struct {
		Extra map[string]any
		Count *int32
		Names []string
		Rate  float64
	}
	type receiver struct {
		Rate    *float32
		Names   []label
		Count   int64
		Missing string
	}
	sent := &sender{map[string]any{"a": []any{byPointer{}, [][]int{{}}}}, new(int32(3)), []string{}, 0.5}
	require.Equal(t, receiver{new(float32(0.5)), []label{}, 3, ""}, convert[receiver](t, sent))

	data, err := Encode(sent)
	require.NoError(t, err)
	_, err = Decode[[]int](data)
	require.ErrorContains(t, err, "the sender's struct does not fit []int")
	_, err = Decode[byValue](data)
	require.ErrorContains(t, err, "has none of the fields")
	_, err = Decode[struct{ Count string }](data)
	require.ErrorContains(t, err, "string")
}

func TestWhatCannotTravelIsAnError(t *testing.T) {
	type ring struct{ Next *ring }
	type unregistered struct{ N int }
	pointer, list, table := &ring{}, []any{nil}, map[string]any{}
	pointer.Next, list[0], table["self"] = pointer, list, table
	_, err := Encode(pointer)
	require.ErrorContains(t, err, "refers to itself")
	for want, value := range map[string]any{
		"[]interface {} in it refers":          list,
		"map[string]interface {} in it refers": table,
		"not registered":                       unregistered{},
		"array of pointers to its own type":    tree{},
		"nothing is sealed":                    sealed{},
		"func()":                               func() {},
	} {
		_, err := Encode(value)
		require.ErrorContains(t, err, want)
	}

	var long *ring
	for range 5 * deep {
		long = &ring{long}
	}
	arrives(t, []*ring{long, long}) // neither depth nor sharing is a cycle
}

func TestSkippedFieldsGetOneWarningForEachType(t *testing.T) {
	type inner struct {
		Kept   int
		hidden int
		Notify func()
		_      int
	}
	type outer struct {
		All  map[string][]inner
		When time.Time
	}
	type dynamic struct{ Kept, secret int }
	gob.Register(dynamic{})
	typeInfos.Clear()
	var out strings.Builder
	log.SetOutput(&out)
	defer log.SetOutput(os.Stderr)
	for range 2 {
		roundTrip(t, outer{})
		roundTrip(t, inner{hidden: 1})
		roundTrip(t, []any{dynamic{secret: 1}})
	}
	require.Equal(t, 2, strings.Count(out.String(), "\n"), out.String())
	require.Contains(t, out.String(), "exactgob.inner without its fields hidden, Notify, because")
	require.Contains(t, out.String(), "exactgob.dynamic without its fields secret, because")
}

// FuzzOutline joins the parts of a real value by any steps.
func FuzzOutline(f *testing.F) {
	type value struct {
		Table map[any]any
		Pair  [2]*int
		List  []fmt.Stringer
	}
	s := newSplitter()
	s.split(reflect.ValueOf(value{map[any]any{1: map[string][]int{"a": {}}}, [2]*int{new(0)}, []fmt.Stringer{byValue{}}}), 0)
	var seed []byte
	for _, step := range s.Steps {
		seed = append(seed, byte(step))
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, steps []byte) {
		s.Steps = nil
		for _, step := range steps {
			s.add(int(int8(step)))
		}
		data, err := s.encode()
		require.NoError(t, err)
		require.NotPanics(t, func() { _, _ = Decode[value](data) })
	})
}
