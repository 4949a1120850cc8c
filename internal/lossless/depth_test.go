package lossless_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/queue/queue/internal/lossless"
)

func TestNestsDeeper(t *testing.T) {
	t.Parallel()
	for data, depth := range map[string]int{
		`[]`: 1, `[[],[],{}]`: 2, `{"a":[{}]}`: 3, `["[[[{{{"]`: 1, `["\"[[["]`: 1, `["\\",[[]]]`: 3, `["]]]",[[]]]`: 3,
	} {
		assert.False(t, lossless.NestsDeeper([]byte(data), depth), data)
		assert.True(t, lossless.NestsDeeper([]byte(data), depth-1), data)
	}
}
