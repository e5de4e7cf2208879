package released

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// An API is described as lines that each state one fact, and start with the name that
// it is about. A compatible change only adds lines.
//
// A type that a program cannot name is called by its public alias, or "hidden" if it
// has none. So the lines stay the same when such a type moves or gets another name.
type describer struct {
	module
	aliases map[*types.TypeName]string
	reached map[*types.TypeName]bool // the hidden types that have been described
	facts   []string
}

// describe returns the sorted facts about the exported names for which include is true.
func describe(m module, include func(name string) bool) []string {
	d := &describer{module: m, aliases: map[*types.TypeName]string{}, reached: map[*types.TypeName]bool{}}
	var objects []types.Object
	for _, pkg := range m.public {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() && include(d.name(object)) {
				objects = append(objects, object)
			}
		}
	}
	for _, object := range objects {
		_, isType := object.(*types.TypeName)
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if isType && isNamed && isHidden(named.Obj()) && d.aliases[named.Obj()] == "" {
			d.aliases[named.Obj()] = d.name(object)
		}
	}
	for _, object := range objects {
		d.object(object)
	}
	slices.Sort(d.facts)
	return slices.Compact(d.facts)
}

func isHidden(name *types.TypeName) bool {
	return name.Pkg() != nil && (!name.Exported() || isInternal(name.Pkg().Path()))
}

func (d *describer) add(words ...string) { d.facts = append(d.facts, strings.Join(words, " ")) }

func (d *describer) name(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return strings.TrimPrefix(object.Pkg().Path(), d.path+"/") + "." + object.Name()
}

func (d *describer) object(object types.Object) {
	name := d.name(object)
	switch object := object.(type) {
	case *types.Const:
		d.add(name, "const", d.spell(object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		d.add(name, "var", d.spell(object.Type()))
	case *types.Func:
		d.add(name, d.spell(object.Type()))
	case *types.TypeName:
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if spelling := d.spell(object.Type()); !isNamed || spelling != name {
			d.add(name, "=", spelling)
			return
		}
		d.add(name, "type"+d.typeParameters(named.TypeParams()), d.kind(named))
		if !types.IsInterface(named) && types.Comparable(named) {
			d.add(name, "is comparable")
		}
		d.members(name, named)
	}
}

// kind leaves out a struct's fields, since more may come.
func (d *describer) kind(named *types.Named) string {
	if _, isStruct := named.Underlying().(*types.Struct); isStruct {
		return "struct"
	}
	return d.spell(named.Underlying())
}

func (d *describer) members(name string, named *types.Named) {
	for _, field := range fieldNames(named, map[types.Type]bool{}) {
		// A promoted field may be shadowed or ambiguous.
		found, _, _ := types.LookupFieldOrMethod(named, true, nil, field)
		if found, isField := found.(*types.Var); isField {
			d.add(name, "field", field, d.spell(found.Type()))
		}
	}
	for label, receiver := range map[string]types.Type{"method": named, "pointer method": types.NewPointer(named)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				d.add(name, label, method.Obj().Name(), d.spell(method.Type()))
			}
		}
	}
}

// fieldNames returns the exported fields of t and of the structs that it embeds.
func fieldNames(t types.Type, visited map[types.Type]bool) (names []string) {
	if pointer, isPointer := types.Unalias(t).(*types.Pointer); isPointer {
		t = pointer.Elem()
	}
	fields, isStruct := t.Underlying().(*types.Struct)
	if !isStruct || visited[fields] {
		return nil
	}
	visited[fields] = true
	for field := range fields.Fields() {
		if field.Exported() {
			names = append(names, field.Name())
		}
		if field.Embedded() {
			names = append(names, fieldNames(field.Type(), visited)...)
		}
	}
	return names
}

// spell writes a type without the names of parameters, which no caller sees.
func (d *describer) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return types.Typ[t.Kind()].String() // byte is uint8
	case *types.Named:
		return d.spellNamed(t)
	case *types.TypeParam:
		return fmt.Sprint("T", t.Index())
	case *types.Pointer:
		return "*" + d.spell(t.Elem())
	case *types.Slice:
		return "[]" + d.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", d.spell(t.Key()), d.spell(t.Elem()))
	case *types.Chan:
		arrow := map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}
		return arrow[t.Dir()] + d.spell(t.Elem())
	case *types.Signature:
		return d.spellSignature(t)
	case *types.Interface:
		return d.spellInterface(t)
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			spelling := d.spell(term.Type())
			if term.Tilde() {
				spelling = "~" + spelling
			}
			terms = append(terms, spelling)
		}
		slices.Sort(terms)
		return strings.Join(terms, " | ")
	default:
		return t.String()
	}
}

func (d *describer) spellNamed(t *types.Named) string {
	var arguments []string
	for argument := range t.TypeArgs().Types() {
		arguments = append(arguments, d.spell(argument))
	}
	switch object := t.Obj(); {
	case !isHidden(object):
		return d.name(object) + bracket(arguments)
	case d.aliases[object] != "":
		return d.aliases[object] + bracket(arguments)
	case isConstraint(t):
		return d.spell(t.Underlying())
	case !d.reached[object]:
		d.reached[object] = true
		d.members("hidden", t)
	}
	return "hidden"
}

func isConstraint(t types.Type) bool {
	set, isInterface := t.Underlying().(*types.Interface)
	return isInterface && !set.IsMethodSet()
}

func (d *describer) spellSignature(t *types.Signature) string {
	spellAll := func(tuple *types.Tuple) (all []string) {
		for variable := range tuple.Variables() {
			all = append(all, d.spell(variable.Type()))
		}
		return all
	}
	parameters := spellAll(t.Params())
	if t.Variadic() {
		last := len(parameters) - 1
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	results := strings.Join(spellAll(t.Results()), ", ")
	return strings.TrimSpace(fmt.Sprintf("func%s(%s) %s", d.typeParameters(t.TypeParams()), strings.Join(parameters, ", "), results))
}

// spellInterface lists all methods, because one more breaks the types that implement it.
func (d *describer) spellInterface(t *types.Interface) string {
	var elements []string
	for method := range t.Methods() {
		if method.Exported() {
			elements = append(elements, method.Name()+" "+d.spell(method.Type()))
		} else {
			elements = append(elements, "unexported methods")
		}
	}
	for embedded := range t.EmbeddedTypes() {
		if !types.IsInterface(embedded) || isConstraint(embedded) {
			elements = append(elements, d.spell(embedded))
		}
	}
	slices.Sort(elements)
	return "interface{" + strings.Join(slices.Compact(elements), "; ") + "}"
}

func (d *describer) typeParameters(list *types.TypeParamList) string {
	var constraints []string
	for parameter := range list.TypeParams() {
		constraints = append(constraints, d.spell(parameter.Constraint()))
	}
	return bracket(constraints)
}

func bracket(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}
