// Package lossless is encoding/json that refuses what it would silently damage.
//
// What a type alone shows is found once, in plan.go and methods.go. What
// depends on the value is found on each call, in walk.go.
package lossless

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// Marshal returns v as JSON, without HTML escaping or a trailing newline. If
// Unmarshal could not give v back, the error names the field and the fix. It
// refuses every type that CheckType does, and a marshaler's panic is an error.
func Marshal(v any) ([]byte, error) {
	if v == nil {
		return []byte("null"), nil
	}
	ptr := reflect.ValueOf(v)
	if ptr.Kind() != reflect.Pointer {
		ptr = pointerTo(ptr)
	}
	w := walker{root: rootOf(ptr.Type())}
	if err := w.value(ptr, 0); err != nil {
		return nil, err
	}
	data, err := encode(ptr)
	if err != nil || mayBeMangled(data) {
		w.leaves = true
		if err := w.value(ptr, 0); err != nil {
			return nil, err
		}
	}
	// A marshaler's output can add levels that the walk does not see.
	if NestsDeeper(data, MaxDepth) {
		return nil, errTooDeep
	}
	return data, err
}

// CheckType reports the first refusal that holds for every value of type t.
func CheckType(t reflect.Type) error {
	if t == nil {
		return nil
	}
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return rootOf(t).plan(t).err
}

// Sample returns a value of T whose methods can be called, or says why no value
// of T survives the round trip.
func Sample[T any]() (zero T, err error) {
	t := reflect.TypeFor[T]()
	switch t.Kind() {
	case reflect.Interface:
		return zero, errors.New("it is an interface; use the concrete type")
	case reflect.Pointer:
		zero = reflect.New(t.Elem()).Convert(t).Interface().(T)
	}
	return zero, CheckType(t)
}

// mayBeMangled reports whether data holds invalid UTF-8 or the character that
// encoding/json puts in its place. Looking here once spares the usual payload
// a visit to each string and a second call to each marshaler.
func mayBeMangled(data []byte) bool {
	return !utf8.Valid(data) || bytes.Contains(data, []byte(`\ufffd`)) || bytes.Contains(data, []byte("\ufffd"))
}

// pointerTo copies v, because encoding/json only calls a pointer-receiver
// marshaler on a value that has an address.
func pointerTo(v reflect.Value) reflect.Value {
	ptr := reflect.New(v.Type())
	ptr.Elem().Set(v)
	return ptr
}

func encode(v reflect.Value) (_ []byte, err error) {
	defer catch(&err)
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v.Interface()); err != nil {
		// The encoder checks a marshaler's output, and reports its own limit as a syntax error.
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && strings.HasSuffix(syntax.Error(), "exceeded max depth") {
			return nil, errTooDeep
		}
		return nil, err
	}
	return buf.Bytes()[:buf.Len()-1], nil
}

func catch(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic in a marshaling method: %v", r)
	}
}
