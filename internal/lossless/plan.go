package lossless

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// A plan says what is left to check in each value of one type.
type plan struct {
	err      error   // why the type is refused
	safe     bool    // nothing can go wrong that the encoder's result does not show
	methods  methods // that encode and decode it
	time     bool    // it is written as a time.Time
	textKeys bool    // it is a map whose keys are decoded by a method
	elem     *plan   // of a pointer, slice, array or map
	fields   []field // of a struct, with embedded structs flattened
}

type field struct {
	path  string
	index []int
	omit  bool  // left out when zero
	plan  *plan // nil for an unexported field, which must be empty
	lost  error // what to say of an unexported field that is not empty
}

// A root holds the plans for one payload type, whose package they depend on.
type root struct {
	pkg   string
	plans sync.Map // reflect.Type to *plan
}

var roots sync.Map // reflect.Type to *root

func rootOf(t reflect.Type) *root {
	r, ok := roots.Load(t)
	if !ok {
		named := t
		for named.Name() == "" && hasElem(named) {
			named = named.Elem()
		}
		r, _ = roots.LoadOrStore(t, &root{pkg: named.PkgPath()})
	}
	return r.(*root)
}

func hasElem(t reflect.Type) bool {
	k := t.Kind()
	return k == reflect.Pointer || k == reflect.Slice || k == reflect.Array || k == reflect.Map
}

func (r *root) plan(t reflect.Type) *plan {
	p, ok := r.plans.Load(t)
	if !ok {
		p, _ = r.plans.LoadOrStore(t, planner{r.pkg, map[use]*plan{}}.plan(t, false))
	}
	return p.(*plan)
}

type planner struct {
	pkg  string
	seen map[use]*plan // includes unfinished plans, so recursive types end, and are never safe
}

type use struct {
	t           reflect.Type
	addressable bool
}

func (b planner) plan(t reflect.Type, addressable bool) *plan {
	if p := b.seen[use{t, addressable}]; p != nil {
		return p
	}
	p := &plan{}
	b.seen[use{t, addressable}] = p
	if p.methods, p.err = checkMethods(t, addressable); p.methods.hasMarshaler() || p.err != nil {
		p.time = isTime(t)
		p.safe = !p.methods.needsRoundTrip() && !p.time
		return p
	}
	switch k := t.Kind(); {
	case k == reflect.Struct:
		p.err = b.addFields(p, t, field{}, addressable, map[string]string{}, nil)
		p.safe = !slices.ContainsFunc(p.fields, func(f field) bool { return f.plan == nil || !f.plan.safe })
	case k == reflect.Map && checkKeyType(t.Key()) != nil:
		p.err = checkKeyType(t.Key())
	case hasElem(t):
		p.elem = b.plan(t.Elem(), k == reflect.Pointer || k == reflect.Slice || k == reflect.Array && addressable)
		p.textKeys = k == reflect.Map && firstOf(t.Key(), unmarshalText) != nil
		p.safe, p.err = p.elem.safe && !p.textKeys, p.elem.err
		if p.err != nil && k != reflect.Pointer {
			p.err = at("[]", p.err)
		}
	case k == reflect.Chan, k == reflect.Func, k == reflect.Complex64, k == reflect.Complex128, k == reflect.UnsafePointer:
		p.err = fmt.Errorf("JSON cannot hold a %s; remove it or tag it `json:\"-\"`", t)
	default:
		p.safe = k != reflect.Interface
	}
	p.safe = p.safe && !p.methods.needsRoundTrip()
	return p
}

var errUnexported = errors.New("is unexported and would be lost; export it, tag it `json:\"-\"`, or give its struct MarshalJSON and UnmarshalJSON")

// addFields adds to p the fields of t, which is embedded at parent by way of
// the types in outer. names maps the JSON names taken so far to their fields.
func (b planner) addFields(p *plan, t reflect.Type, parent field, addressable bool, names map[string]string, outer []reflect.Type) error {
	if slices.Contains(outer, t) {
		return at(parent.path, errors.New("embeds itself and would be lost; give the field a name"))
	}
	for sf := range t.Fields() {
		if ignored(sf) || isProtoCache(t, sf) {
			continue
		}
		f := field{path: parent.path + "." + sf.Name, index: slices.Concat(parent.index, sf.Index)}
		name, omit := parseTag(sf)
		inner, isPointer := sf.Type, sf.Type.Kind() == reflect.Pointer
		if isPointer {
			inner = inner.Elem()
		}
		embedded := sf.Anonymous && inner.Kind() == reflect.Struct
		switch own := t.Name() == "" || t.PkgPath() == b.pkg; {
		case embedded && isPointer && !sf.IsExported():
			return at(f.path, errors.New("an embedded pointer to an unexported struct cannot be decoded; embed it by value or export its type"))
		case embedded && name == "":
			if err := b.addFields(p, inner, f, addressable || isPointer, names, append(outer, t)); err != nil {
				return err
			}
			continue
		case embedded || sf.IsExported():
			if name == "" {
				name = sf.Name
			}
			if other, taken := names[name]; taken {
				return at(f.path, fmt.Errorf("shares the JSON name %q with %s, so a value would be lost; rename one with a json tag", name, other[1:]))
			}
			names[name] = f.path
			if f.omit, f.plan = omit, b.plan(sf.Type, addressable); f.plan.err != nil {
				return at(f.path, f.plan.err)
			}
		case isProtoMessage(t):
			f.lost = errProtoHidden
		case own:
			return at(f.path, errUnexported)
		default:
			f.lost = errUnexported
		}
		p.fields = append(p.fields, f)
	}
	return nil
}

func ignored(f reflect.StructField) bool { return f.Name == "_" || f.Tag.Get("json") == "-" }

// parseTag reads f's tag as encoding/json does, which disregards a name with odd characters.
func parseTag(f reflect.StructField) (name string, omit bool) {
	parts := strings.Split(f.Tag.Get("json"), ",")
	k := f.Type.Kind()
	omit = slices.Contains(parts[1:], "omitzero") || slices.Contains(parts[1:], "omitempty") && k != reflect.Struct && k != reflect.Array
	for _, r := range parts[0] {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r) {
			return "", omit
		}
	}
	return parts[0], omit
}
