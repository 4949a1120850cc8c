package lossless

import (
	"bytes"
	"fmt"
	"reflect"
)

// checkRoundTrip encodes and decodes a value whose methods are not a matched pair.
// Its type cannot simply be refused: many such methods only add a field, validate,
// or accept a second form, and the value comes back equal.
func checkRoundTrip(v reflect.Value, m methods) (err error) {
	defer catch(&err)
	if err := checkLeaf(v); err != nil {
		return err
	}
	data, err := encode(pointerTo(v))
	if err != nil {
		return err
	}
	back := reflect.New(v.Type())
	err = decode(data, back.Interface())
	if err == nil && same(v, back.Elem()) {
		return nil
	}
	problem := "would not come back from its custom marshaler; give it a matching UnmarshalJSON or UnmarshalText"
	if m != marshalerOnly {
		problem = "would not come back from its custom unmarshaler; give it a matching MarshalJSON or MarshalText"
	}
	if err != nil {
		return fmt.Errorf("%s %s (decoding it: %w)", v.Type(), problem, err)
	}
	return fmt.Errorf("%s %s", v.Type(), problem)
}

// checkKeys encodes and decodes the keys of the map v. Even a matched pair of
// methods can change them: encoding/json writes a string key without calling its
// MarshalText, prefers UnmarshalJSON to read one, and merges keys with equal text.
func checkKeys(v reflect.Value) (err error) {
	defer catch(&err)
	keySet := reflect.MapOf(v.Type().Key(), reflect.TypeFor[bool]())
	keys, back := reflect.MakeMapWithSize(keySet, v.Len()), reflect.New(keySet)
	for key := range v.Seq() {
		keys.SetMapIndex(key, reflect.ValueOf(true))
	}
	data, err := encode(keys)
	if err != nil {
		return err
	}
	if decode(data, back.Interface()) == nil {
		if again, _ := encode(back); bytes.Equal(data, again) {
			return nil
		}
	}
	return fmt.Errorf("map keys of type %s would not all come back from its unmarshaler; use plain strings as keys", v.Type().Key())
}

// same is reflect.DeepEqual, less what JSON is not expected to keep: ignored
// fields, nil against empty, a time's monotonic reading, the types in an any.
func same(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	if m, _ := checkMethods(a.Type(), true); a.CanInterface() && (m == matchedPair || m == mixedPair || a.Kind() == reflect.Interface) {
		return bytes.Equal(canonical(a), canonical(b))
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return a.IsNil() == b.IsNil() && (a.IsNil() || a.Elem().Type() == b.Elem().Type() && same(a.Elem(), b.Elem()))
	case reflect.Struct:
		for f, fv := range a.Fields() {
			if !ignored(f) && !isProtoCache(a.Type(), f) && !same(fv, b.FieldByIndex(f.Index)) {
				return false
			}
		}
		return true
	case reflect.Map:
		for key, elem := range a.Seq2() {
			if !same(elem, b.MapIndex(key)) {
				return false
			}
		}
		return a.Len() == b.Len()
	case reflect.Slice, reflect.Array:
		for i := range min(a.Len(), b.Len()) {
			if !same(a.Index(i), b.Index(i)) {
				return false
			}
		}
		return a.Len() == b.Len()
	default:
		return a.IsZero() && b.IsZero() || a.Comparable() && a.Equal(b)
	}
}

// canonical is v's JSON with sorted keys, or nil if it has none.
func canonical(v reflect.Value) []byte {
	var tree any
	if data, err := encode(pointerTo(v)); err != nil || decode(data, &tree) != nil {
		return nil
	}
	data, _ := encode(reflect.ValueOf(&tree)) // what was just decoded encodes
	return data
}
