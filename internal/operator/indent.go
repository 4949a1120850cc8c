package operator

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/queue/queue/internal/model"
)

const (
	// longString is where a string is cut in a value that is too large to show whole, so
	// that one attachment does not hide the fields that follow it.
	longString = 1 << 10
	// deepestIndent keeps the text from growing with the square of the nesting.
	deepestIndent = 20
)

// Indent lays out a valid JSON value in about limit bytes, and reports whether it left
// anything out. It does not decode the value, so numbers and the order of keys stay as
// stored. Unlike json.Indent, it can stop early.
func Indent(raw []byte, limit int) (text string, cut bool) {
	var out bytes.Buffer
	large, depth := len(raw) > limit, 0
	newline := func() { out.WriteString("\n" + strings.Repeat("  ", min(depth, deepestIndent))) }
	for len(raw) > 0 && out.Len() < limit {
		token := raw[:1]
		switch c := raw[0]; c {
		case ' ', '\t', '\r', '\n':
		case '"':
			if token = raw[:stringLength(raw)]; large && len(token) > longString {
				fmt.Fprintf(&out, `%s…" (%s bytes)`, token[:longString], model.Number(int64(len(token)-2)))
				cut = true
			} else {
				out.Write(token)
			}
		case '{', '[':
			out.WriteByte(c)
			if rest := bytes.TrimLeft(raw[1:], " \t\r\n"); len(rest) > 0 && (rest[0] == '}' || rest[0] == ']') {
				out.WriteByte(rest[0])
				token = raw[:len(raw)-len(rest)+1]
			} else {
				depth++
				newline()
			}
		case '}', ']':
			depth = max(depth-1, 0)
			newline()
			out.WriteByte(c)
		case ',':
			out.WriteByte(c)
			newline()
		case ':':
			out.WriteString(": ")
		default:
			out.WriteByte(c)
		}
		raw = raw[len(token):]
	}
	if len(bytes.TrimSpace(raw)) > 0 {
		out.WriteString("…")
		cut = true
	}
	return strings.ToValidUTF8(out.String(), ""), cut // a cut can split a character
}

// stringLength measures the JSON string at the start of raw, with its quotes.
func stringLength(raw []byte) int {
	for i := 1; i < len(raw); i++ {
		switch raw[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(raw)
}
