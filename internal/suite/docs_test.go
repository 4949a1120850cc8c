package suite

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readFiles(t *testing.T, extension string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	return files
}

// Each paragraph of Go in the docs must stand in a file that is compiled.
func TestCodeInTheDocsCompiles(t *testing.T) {
	t.Parallel()
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled strings.Builder
	for _, code := range readFiles(t, ".go") {
		compiled.WriteString(squeeze(code))
	}
	for path, text := range readFiles(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			for _, paragraph := range regexp.MustCompile(`\n\r?\n`).Split(block[1], -1) {
				found := strings.Contains(compiled.String(), squeeze(paragraph))
				assert.True(t, found, "%s shows code that is in no Go file:\n%s", path, paragraph)
			}
		}
	}
}

func TestLinksInTheDocsResolve(t *testing.T) {
	t.Parallel()
	for path, text := range readFiles(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]*)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			assert.NoError(t, err, path)
		}
	}
}
