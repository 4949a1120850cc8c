package lossless

import (
	"bytes"
	"fmt"
)

// MaxDepth is how many levels of arrays and objects a value may have.
// encoding/json reads 10,000. The rest is left for documents that contain the
// value, such as a listing of jobs.
const MaxDepth = 9000

var errTooDeep = fmt.Errorf("holds a cycle, or nests deeper than the limit of %d levels; flatten it", MaxDepth)

// NestsDeeper reports whether the JSON in data has more than limit levels of arrays and objects.
func NestsDeeper(data []byte, limit int) bool {
	return len(data) > limit && scanDepth(data, limit) // inlined, so a short value costs no call
}

func scanDepth(data []byte, limit int) bool {
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= limit {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++ // the escaped character may be a quote
			}
		case c == '[' || c == '{':
			if depth++; depth > limit {
				return true
			}
		case c == ']' || c == '}':
			depth--
		}
	}
	return false
}
