package lossless

import (
	"errors"
	"reflect"
	"time"
)

var (
	timeType      = reflect.TypeFor[time.Time]()
	errZoneOffset = errors.New("is in a zone whose offset has seconds, as most had before 1900; JSON drops those, which changes the time, so call its UTC method")
)

// isTime reports whether t is time.Time, or embeds one and is written by its marshaler.
func isTime(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || firstOf(t, marshalJSON) == nil {
		return false
	}
	f, _ := t.FieldByName("Time")
	return t == timeType || f.Type == timeType && f.Anonymous && len(f.Index) == 1 && !declares(t, marshalJSON)
}

// checkTime refuses a time that would come back as another instant. Its marshaler
// writes the clock's reading in full, but only the hours and minutes of the zone's offset.
func checkTime(v reflect.Value) error {
	if v.Type() != timeType {
		v = v.FieldByName("Time")
	}
	t, _ := reflect.TypeAssert[time.Time](v)
	if _, offset := t.Zone(); offset%60 != 0 {
		return errZoneOffset
	}
	return nil
}
