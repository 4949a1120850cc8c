package model

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// CheckName says why PostgreSQL could not store name, if it could not.
func CheckName(what, name string, maxBytes int) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty", what)
	case len(name) > maxBytes:
		return fmt.Errorf("the %s %.40q… is %d bytes; the limit is %d", what, name, len(name), maxBytes)
	case !Storable(name):
		return fmt.Errorf("the %s %q holds NUL or invalid UTF-8", what, name)
	}
	return nil
}

// Storable reports whether s fits a text column.
func Storable(s string) bool {
	return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0
}
