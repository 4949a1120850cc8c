package operator_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue/internal/operator"
)

func TestIndentAgreesWithTheStandardLibrary(t *testing.T) {
	t.Parallel()
	for _, raw := range []string{`1e400`, `"a\\"`, ` { "b" : [ ], "a":{ },"é\",{":[1,[null,true],{"x":-0.10}]}`, `[[],[{}]]`} {
		var want bytes.Buffer
		require.NoError(t, json.Indent(&want, []byte(raw), "", "  "))
		got, cut := operator.Indent([]byte(raw), 1000)
		assert.Equal(t, want.String(), got)
		assert.False(t, cut)
	}
}

func TestIndentShortensLargeValues(t *testing.T) {
	t.Parallel()
	got, cut := operator.Indent([]byte(`{"file":"`+strings.Repeat("é", 50_000)+`","to":"ada"}`), 4000)
	assert.True(t, cut)
	assert.Regexp(t, `^\{\n  "file": "é+…" \(100,000 bytes\),\n  "to": "ada"\n\}$`, got)

	got, cut = operator.Indent([]byte(strings.Repeat("[", 5000)+strings.Repeat("]", 5000)), 4000)
	assert.True(t, cut)
	assert.Less(t, len(got), 4100)
}
