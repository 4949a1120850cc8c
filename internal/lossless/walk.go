package lossless

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

var errUTF8 = errors.New("holds invalid UTF-8; use []byte for binary data, or strings.ToValidUTF8")

// A walker checks values against their plans.
type walker struct {
	root   *root
	leaves bool // try each string, number and marshaler too, to find what the encoder stumbled on
	// skipUnmarshalers is set inside an any, where decoding calls no unmarshaler,
	// and inside a value whose own round trip will call them all.
	skipUnmarshalers bool
	hops             int // pointers followed since the last level of nesting
}

func (w walker) value(v reflect.Value, depth int) error {
	p := w.root.plan(v.Type())
	if p.err != nil {
		return p.err
	}
	return w.walk(v, p, depth)
}

func (w walker) walk(v reflect.Value, p *plan, depth int) error {
	switch k := v.Kind(); {
	case p.safe && !w.leaves:
		return nil
	case p.methods == marshalerOnly, p.methods == mixedPair && !w.skipUnmarshalers:
		return checkRoundTrip(v, p.methods)
	case p.time && !w.leaves:
		return checkTime(v)
	case p.methods.hasMarshaler():
		return checkLeaf(v)
	case p.methods == unmarshalerOnly && !w.skipUnmarshalers:
		w.skipUnmarshalers = true
		if err := w.walk(v, p, depth); err != nil {
			return err
		}
		return checkRoundTrip(v, p.methods)
	case (k == reflect.Pointer || k == reflect.Interface || k == reflect.Slice || k == reflect.Map) && v.IsNil():
		return nil
	case k == reflect.Interface && v.Type().NumMethod() > 0:
		return fmt.Errorf("interface %s cannot be decoded; use a concrete type, or tag it `json:\"-\"`", v.Type())
	case k == reflect.Interface:
		w.skipUnmarshalers = true
		return w.value(v.Elem(), depth)
	case k == reflect.Pointer:
		if w.hops++; w.hops > MaxDepth {
			return errTooDeep
		}
		return w.walk(v.Elem(), p.elem, depth)
	case k != reflect.Struct && p.elem == nil:
		return checkLeaf(v)
	case k == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 && !p.elem.methods.hasMarshaler():
		return nil // base64
	case depth >= MaxDepth:
		return errTooDeep
	}
	w.hops = 0
	switch v.Kind() {
	case reflect.Struct:
		return w.fields(v, p, depth+1)
	case reflect.Map:
		return w.entries(v, p, depth+1)
	default:
		for i := range v.Len() {
			if err := w.walk(v.Index(i), p.elem, depth+1); err != nil {
				return at(fmt.Sprintf("[%d]", i), err)
			}
		}
		return nil
	}
}

func (w walker) fields(v reflect.Value, p *plan, depth int) error {
	for _, f := range p.fields {
		fv, err := v.FieldByIndexErr(f.index)
		if err != nil || f.omit && fv.IsZero() || f.plan == nil && isEmpty(fv) {
			continue // err means a nil embedded pointer, which has nothing to lose
		}
		if f.plan == nil {
			return at(f.path, f.lost)
		}
		if err := w.walk(fv, f.plan, depth); err != nil {
			return at(f.path, err)
		}
	}
	return nil
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

func (w walker) entries(v reflect.Value, p *plan, depth int) error {
	elem := reflect.New(v.Type().Elem()).Elem() // reused, as Value would allocate for each entry
	for it := v.MapRange(); it.Next(); {
		elem.SetIterValue(it)
		err := w.walk(elem, p.elem, depth)
		if err == nil && (w.leaves || p.textKeys) {
			err = checkText(it.Key())
		}
		if err == nil && v.Type().Key() == timeType {
			err = checkTime(it.Key())
		}
		if err != nil {
			return at(fmt.Sprintf("[%#v]", it.Key()), err)
		}
	}
	if p.textKeys && !w.skipUnmarshalers {
		return checkKeys(v)
	}
	return nil
}

// checkText checks a string, or what a TextMarshaler makes of v.
func checkText(v reflect.Value) (err error) {
	defer catch(&err)
	var text []byte
	if v.Kind() == reflect.String {
		text = []byte(v.String())
	} else if m, ok := reflect.TypeAssert[encoding.TextMarshaler](v); ok {
		text, err = m.MarshalText()
	}
	if err == nil && !utf8.Valid(text) {
		return errUTF8
	}
	return err
}

func checkLeaf(v reflect.Value) error {
	ptr := pointerTo(v)
	data, err := encode(ptr)
	switch enc := firstOf(v.Type(), marshalJSON, marshalText); {
	case err != nil:
		return err
	case !utf8.Valid(data):
		return errUTF8
	case enc == marshalText:
		return checkText(ptr)
	case enc == nil:
		return checkText(v)
	}
	return nil
}
